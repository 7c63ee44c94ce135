"""A sweep outlives a GPU that breaks, under both executors. The CPU stands in for the GPU."""

import logging
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import explorer
from explorer.errors import DeviceLost, PathFailed
from explorer.execution.rows import rows_of
from explorer.planning.planner import LONGEST_GPU_PACK_SECONDS, Capacity
from explorer.store.rows import Rows
from explorer.training import process, train_pack
from explorer.training.cost import estimate_cost
from tests.execution.test_dispatch import dispatching
from tests.support import faulty_gpu
from tests.support.building import space_of, trials_of

SPACE = {"task": "adding", "architecture": "gru", "lr": [0.01, 0.03], "training": {"steps": 24}}
H100 = Capacity(1, "cuda", 40 << 30)


def assert_completed(store, kernels, notes):
    space = space_of(**SPACE)
    rows = explorer.query(store, "SELECT status, kernels, loss FROM trials ORDER BY lr")
    assert rows["status", "kernels"].rows() == [("completed", kernels)] * 2
    expected = train_pack(trials_of(space), kernels="reference").final_loss
    np.testing.assert_allclose(rows["loss"], expected, rtol=1e-4)
    assert ("The reference runs" if kernels == "reference" else "without a CUDA graph") in notes


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "kernels"), faulty_gpu.FAULTS.items())
def test_the_local_executor_goes_on_in_a_child(tmp_path, monkeypatch, caplog, fault, kernels):
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING):
        faulty_gpu.install(fault, patch.setattr)
        patch.setattr(process, "dedicate_process", partial(faulty_gpu.install, fault))
        explorer.sweep(space_of(**SPACE).declared, store=tmp_path, executor="local", report=False)
    assert_completed(tmp_path, kernels, caplog.text)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kernel in the check", "wrong numbers"])
def test_on_ray_the_pack_runs_again_on_the_safer_path(tmp_path, monkeypatch, caplog, fault):
    from explorer.execution.ray_tune import pool, worker

    class Faulty(worker.Worker):
        def prepare(self, job):
            faulty_gpu.install(fault)
            return super().prepare(job)

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr(pool, "run_on_tune", partial(pool.run_on_tune, worker=Faulty))
    explorer.sweep(space_of(**SPACE).declared, store=tmp_path, workers=1, report=False)
    assert_completed(tmp_path, "reference", caplog.text)


def test_a_fault_on_every_path_fails_only_its_own_shape(tmp_path):
    paths = {4: [], 8: []}
    with dispatching(tmp_path, memory=list(paths), training={"steps": 1}) as dispatcher:
        while pack := dispatcher.assign("worker", H100):
            paths[pack[0].curve.memory].append(dispatcher.path_of("worker"))
            if pack[0].curve.memory == 8:
                dispatcher.fail_path("worker", DeviceLost("device-side assert"))
            else:
                dispatcher.receive("worker", [rows_of(pack, train_pack(pack))], set())
    assert paths == {4: ["auto"], 8: ["auto", "eager", *["reference"] * 3]}
    (status,) = explorer.status(tmp_path).rows(named=True)
    assert status["completed"] == 1 and "device-side assert" in status["errors"][0]["error"]


LARGE = {"architecture": "mamba", "memory": 256, "seeds": 2000, "training": {"steps": 2000}}


def done(pack):
    return [Rows({}, Counter(completed=len(pack)))]


def test_after_a_failed_check_packs_are_cut_and_timed_for_the_reference(tmp_path, monkeypatch):
    with dispatching(tmp_path, **LARGE) as dispatcher:
        first = dispatcher.assign("worker", H100)
        dispatcher.fail_path("worker", PathFailed("its kernels disagree", "reference"))
        again, cost = [], estimate_cost(first[0].curve, {}).on("cuda", "reference")
        while len(again) <= len(first):
            again += (pack := dispatcher.assign("worker", H100))
            assert dispatcher.path_of("worker") == "reference" and len(pack) < len(first)
            assert cost.bytes(len(pack), len(pack)) <= H100.pack_bytes
            monkeypatch.setattr(dispatcher._planner, "note_gpu_time", lambda *_: None)
            dispatcher.receive("worker", done(pack), set())
    assert again[: len(first)] == first


def test_one_failing_gpu_does_not_slow_the_others(tmp_path):
    with dispatching(tmp_path, **LARGE | {"seeds": 20_000}) as dispatcher:
        dispatcher.receive("sound", done(dispatcher.assign("sound", H100)), set())
        left = len(dispatcher.assign("failing", H100))
        dispatcher.fail_path("failing", DeviceLost("uncorrectable ECC error"))
        while left:
            left -= len(pack := dispatcher.assign("sound", H100))
            assert dispatcher.path_of("sound") == "eager"
            dispatcher.receive("sound", done(pack), set())
        assert dispatcher.assign("sound", H100) and dispatcher.path_of("sound") == "auto"


def test_a_pack_that_kills_gpu_workers_is_last_tried_on_the_reference(tmp_path):
    with dispatching(tmp_path) as dispatcher:
        for path in "auto", "auto", "reference":
            assert dispatcher.assign("worker", H100) and dispatcher.path_of("worker") == path
            dispatcher.lose("worker", "Segmentation fault")


@pytest.mark.parametrize("cores_in_the_gpu", [5, 100])
def test_gpu_packs_and_their_limits_follow_the_measured_time(
    tmp_path, monkeypatch, cores_in_the_gpu
):
    """The planted GPU is much slower, or much faster, than the planner first guesses."""
    clock = [0.0]
    monkeypatch.setattr("explorer.execution.dispatch.time.monotonic", lambda: clock[0])
    long = {"memory": 64, "seeds": 9999, "training": {"steps": 5000, "batch_size": 32}}
    long |= {"architecture": {"name": "gated_deltanet", "hidden": 64, "layers": 2}}
    with dispatching(tmp_path, **long) as dispatcher:
        for _ in range(4):
            pack = dispatcher.assign("worker", H100)
            seconds = estimate_cost(pack[0].curve, {}).seconds(len(pack)) / cores_in_the_gpu
            started, clock[0] = clock[0], clock[0] + 2 * 3600
            assert dispatcher.overdue()
            clock[0] = started + seconds
            assert not dispatcher.overdue()
            dispatcher.receive("worker", [Rows({}, Counter(completed=len(pack)))], set())
    assert 0.7 < seconds / LONGEST_GPU_PACK_SECONDS < 1.1
