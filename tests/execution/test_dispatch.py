"""What the driver does about lost, hung and failing packs, with no Ray in the way."""

import time
from contextlib import contextmanager

import pytest

import explorer
from explorer.execution.dispatch import Dispatcher
from explorer.execution.progress import SweepProgress
from explorer.execution.rows import rows_of
from explorer.planning.planner import Capacity
from explorer.store import Manifest, Store
from explorer.store.writer import Writer
from explorer.training import train_pack
from explorer.training.cost import CPU_PACK_BYTES
from tests.support.building import space_of
from tests.support.sweeps import planner_of

ONE = Capacity(1, "cpu", CPU_PACK_BYTES)
LRS = [1e-9 * (index + 1) for index in range(1500)]
MANY_PACKS = {"memory": [4, 8, 500], "lr": LRS, "seeds": 2, "training": {"steps": 2}}


@contextmanager
def dispatching(folder, timeout=None, **changes):
    space, store = space_of(**changes), Store(folder)
    store.write_manifest(Manifest.of(space))
    with Writer(store, "sweep") as writer:
        yield Dispatcher(planner_of(space, store), writer, SweepProgress(0, visible=False), timeout)


def test_a_setting_that_kills_its_worker_costs_no_other_trial(tmp_path):
    optimizer = {"name": "sgd", "momentum": [0, 0.1, 0.2, 0.3, 0.4]}
    with dispatching(tmp_path, optimizer=optimizer, seeds=6, training={"steps": 2}) as dispatcher:
        while pack := dispatcher.assign("worker", ONE):
            if any(trial.curve.optimizer.momentum == 0.3 for trial in pack):
                dispatcher.lose("worker", "Segmentation fault")
            else:
                dispatcher.receive("worker", [rows_of(pack, train_pack(pack))], set())
    failed = explorer.query(tmp_path, "SELECT * FROM trials WHERE status = 'failed'")
    assert failed["optimizer_momentum"].to_list() == [0.3] * 6
    (status,) = explorer.status(tmp_path).rows(named=True)
    counts = [status[name] for name in ("planned", "completed", "failed", "missing")]
    assert counts == [30, 24, 6, 0]
    assert status["errors"] == [
        {"error": "Its pack was lost 3 times: Segmentation fault", "trials": 6}
    ]
    assert status["seconds"] > 0


def test_a_sweep_in_which_everything_fails_stops_after_a_pack_of_each_shape(tmp_path):
    tried = []
    with (
        pytest.raises(explorer.ExplorerError, match=r"(?s)stopped early.*ImportError"),
        dispatching(tmp_path, **MANY_PACKS) as dispatcher,
    ):
        while pack := dispatcher.assign("worker", ONE):
            tried.append(pack[0].curve.memory)
            dispatcher.receive("worker", [rows_of(pack, "ImportError: no")], set())
    assert sorted(tried) == [4, 8, 500]
    assert explorer.status(tmp_path)["failed"].item() > 0


@pytest.mark.slow
def test_a_sweep_goes_on_if_only_its_first_shapes_fail(tmp_path):
    with dispatching(tmp_path, **MANY_PACKS) as dispatcher:
        while pack := dispatcher.assign("worker", ONE):
            outcome = train_pack(pack) if pack[0].curve.memory == 4 else "MemoryError: too long"
            dispatcher.receive("worker", [rows_of(pack, outcome)], set())
    assert explorer.status(tmp_path)["completed", "failed", "missing"].row(0) == (3000, 6000, 0)


def test_a_pack_is_overdue_only_after_its_limit(tmp_path, monkeypatch):
    with dispatching(tmp_path) as dispatcher:
        dispatcher.assign("worker", ONE)
        now = time.monotonic()
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: now + 590)
            assert not dispatcher.overdue()
            patch.setattr(time, "monotonic", lambda: now + 700)
            assert list(dispatcher.overdue()) == ["worker"]


@pytest.mark.slow
def test_a_sweep_goes_on_if_only_its_first_optimizer_fails(tmp_path):
    space = MANY_PACKS | {"memory": 500, "optimizer": {"name": "sgd", "momentum": [0, 0.9]}}
    with dispatching(tmp_path, **space) as dispatcher:
        failed = 0
        while not (pack := dispatcher.assign("w", ONE))[-1].curve.optimizer.momentum:
            dispatcher.receive("w", [rows_of(pack, "ValueError: no momentum")], set())
            failed += 1
    assert failed > 3


def test_only_workers_that_never_started_end_a_sweep(tmp_path):
    with dispatching(tmp_path) as dispatcher:
        assert [len(dispatcher.assign(worker, ONE)) for worker in "abcd"] == [1, 0, 0, 0]
        for worker in "abcdef":
            dispatcher.lose(worker, "Its node died")
        with pytest.raises(explorer.ExplorerError, match="cannot start"):
            dispatcher.lose("g", "ImportError")
