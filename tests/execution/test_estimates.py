"""A sweep's estimates of time and memory, against a planted clock and real allocations."""

from types import SimpleNamespace

import pytest

import explorer
from explorer.errors import PathFailed
from explorer.execution import timing
from explorer.training.cost import estimate_cost
from tests.support.building import curve_of
from tests.support.commands import python

WIDE = {
    "task": {"name": "adding", "eval_size": 16},
    "memory": 1024,
    "lr": [1e-3],
    "architecture": [{"name": "lstm", "hidden": 1024}, {"name": "gru", "hidden": 1024}],
    "optimizer": "adam",
    "seeds": 1,
}


def test_each_slow_architecture_is_timed_at_a_shorter_memory(tmp_path, monkeypatch):
    seconds_a_token, spent = {"lstm": 4e-3, "gru": 1e-4}, []

    def planted(trials, *_):
        curve = trials[0].curve
        tokens = len(trials) * curve.training.steps * curve.training.batch_size * curve.memory
        spent.append(tokens * seconds_a_token[curve.architecture.name])
        return [(trials, SimpleNamespace(seconds=spent[-1] + 1, setup_seconds=1))]

    monkeypatch.setattr(timing, "train_with_recovery", planted)
    plan = explorer.dry_run(WIDE, store=tmp_path, executor="local", device="cpu")
    truth = 300 * 16 * 1024 * sum(seconds_a_token.values())
    assert plan.seconds == pytest.approx(truth, rel=0.25) and sum(spent) < truth / 1000


def test_a_faulty_kernel_does_not_keep_other_architectures_from_being_timed(tmp_path, monkeypatch):
    tried = []

    def faulty(trials, *_):
        tried.append(trials[0].curve.architecture.name)
        raise PathFailed("its kernels disagree with the reference", "reference")

    monkeypatch.setattr(timing, "train_with_recovery", faulty)
    assert explorer.dry_run(WIDE, store=tmp_path, executor="local", device="cpu").seconds > 0
    assert tried == ["lstm", "gru"]


def test_attentions_memory_is_linear_in_the_length_except_on_the_reference():
    short, long = (
        estimate_cost(curve_of(architecture="attention", task="adding", memory=memory), {})
        for memory in (4096, 16384)
    )
    assert long.bytes(1, 1) < 4.1 * short.bytes(1, 1)
    assert long.on("cpu", "reference").bytes(1, 1) > 10 * short.on("cpu", "reference").bytes(1, 1)


@pytest.mark.slow
def test_a_packs_resident_memory_is_within_a_factor_of_two_of_its_estimate(request):
    program = """
from benchmarks.memory import *

dedicate_process()
for case in [
    ("attention", "adding", 32, 640),
    ("lstm", "adding", 320, 64),
    ("lru", "teacher_student", 320, 64),
    ("s4d", "teacher_student", 32, 640),
    ("gla", "teacher_student", 32, 64),
]:
    print(taken_over_estimate(space_of(*case), "cpu"))
"""
    ratios = [float(line) for line in python(request.config.rootpath, program).split()]
    assert len(ratios) == 5 and all(0.5 < ratio < 2 for ratio in ratios), ratios
