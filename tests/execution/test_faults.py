"""Workers that crash, GPUs that are lost, and packs that run out of memory."""

import subprocess
import sys

import pytest
import torch

from explorer.errors import DeviceLost
from explorer.training import recovery
from tests.support import habits
from tests.support.building import SPACE, space_of, trials_of


class IndexesTooFar(habits.Pure):
    def forward(self, inputs):
        return super().forward(inputs)[torch.arange(len(inputs), device=inputs.device) * 1000]


def test_the_planner_learns_from_a_pack_that_ran_out_of_memory(tmp_path, monkeypatch):
    import explorer
    from tests.support.sweeps import sweep_locally

    sizes, train_pack = [], recovery.train_pack

    def small_device(trials, *arguments):
        sizes.append(len(trials))
        if len(trials) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return train_pack(trials, *arguments)

    monkeypatch.setattr(recovery, "train_pack", small_device)
    monkeypatch.setattr("explorer.training.cost.Cost.trials_within", lambda *_: 16)
    lrs = [1e-5 * (index + 1) for index in range(64)]
    sweep_locally(SPACE | {"lr": lrs, "training": {"steps": 1}}, tmp_path)
    assert sizes == [16, 8, 4, 4, 8, 4, 4] + [4] * 12
    assert explorer.status(tmp_path)["completed"].item() == 64


def test_an_error_that_leaves_the_gpu_unusable_ends_the_worker(monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nMore advice.")

    trials = trials_of(space_of())
    monkeypatch.setattr(recovery, "train_pack", fail)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    ((_, error),) = recovery.train_with_recovery(trials, {}, "cuda", "auto")
    assert "illegal memory access" in error
    monkeypatch.setattr(torch.cuda, "synchronize", fail)
    with pytest.raises(DeviceLost, match=r"illegal memory access was encountered$"):
        list(recovery.train_with_recovery(trials, {}, "cuda", "auto"))


@pytest.mark.gpu
def test_a_real_device_side_assertion_ends_the_worker():
    code = """
from tests.execution.test_faults import *
space = space_of(architecture="tests.execution.test_faults:IndexesTooFar")
list(recovery.train_with_recovery(trials_of(space), space.files, "cuda", "auto"))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "DeviceLost" in result.stderr and "device-side assert" in result.stderr


@pytest.mark.gpu
def test_a_pack_that_a_gpu_cannot_hold_is_split():
    lrs, training = [1e-5 * (n + 1) for n in range(64)], {"steps": 3, "batch_size": 64}
    space = space_of(architecture="lstm", memory=256, lr=lrs, training=training)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**30
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        parts = list(recovery.train_with_recovery(trials_of(space), {}, "cuda", "auto"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sum(len(trials) for trials, _ in parts) == 64
    for trials, record in parts:
        assert (record.kernels, record.too_many) == ("cuda", 2 * len(trials))
        assert not record.diverged_step.any()


@pytest.mark.slow
def test_a_crashed_worker_is_reported_with_its_cause(tmp_path):
    import explorer
    from tests.support.commands import run

    (tmp_path / "crash.py").write_text(
        "import os, torch\n"
        "class Exits(torch.nn.Linear):\n"
        "    def forward(self, inputs):\n"
        "        return os._exit(7) if len(inputs) == 16 else super().forward(inputs)\n"
    )
    (tmp_path / "crash.yaml").write_text(str(SPACE | {"architecture": "crash.py:Exits"}))
    result = run(tmp_path, "sweep", "crash.yaml", "--no-report")
    (error,) = explorer.query(tmp_path / "runs/crash", "SELECT error FROM trials")["error"]
    assert "worker process has died" in error and error in result.stderr
