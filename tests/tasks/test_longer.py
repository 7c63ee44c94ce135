"""`test_factor`: held-out sequences that are longer than those of training."""

import numpy as np
import pytest
import torch
from pytest import approx

import explorer
from explorer import InputError
from explorer.catalog import CATALOG
from explorer.kernels import Kernels
from explorer.tasks import build_task
from explorer.training.cost import estimate_cost
from explorer.training.pack import Pack
from tests.support.building import curve_of, space_of, train, trials_of
from tests.tasks.test_tasks import drawn, posed, stored_loss

GENERATED = [name for name, it in CATALOG["task"].items() if "test_factor" in it.model_fields]
OWN_CODE = """
import torch

class Summing(torch.nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        self.readout = torch.nn.Linear(input_size, output_size)

    def forward(self, inputs):
        return self.readout(inputs.cumsum(1))

class Positional(Summing):
    def __init__(self, input_size, output_size, memory):
        super().__init__(input_size, output_size)
        self.places = torch.nn.Parameter(torch.zeros(memory, input_size))

    def forward(self, inputs):
        return super().forward(inputs + self.places)

class Constant:
    def __init__(self, memory, test_factor=1.0):
        self.shape, self.value = (memory, 1), test_factor

    def sample(self, rng, count):
        inputs = rng.normal(size=(count, *self.shape))
        return inputs, 0 * inputs + self.value
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN_CODE)
    return f"{tmp_path / 'own.py'}:"


@pytest.mark.parametrize("name", GENERATED)
def test_training_is_unchanged_and_only_later_steps_are_scored(name):
    plain, task = posed(name, 17), posed({"name": name, "test_factor": 3}, 17)
    np.testing.assert_equal(drawn(task, 5), drawn(plain, 5))
    inputs, targets = task.held_out(0, 5)
    assert (inputs.shape[1], targets.shape[1]) == (task.tested.length, task.tested.scored)
    assert inputs.shape[1] - targets.shape[1] >= task.length
    if name not in ("teacher_student", "associative_recall"):
        longer = posed(name, 51)
        np.testing.assert_equal((inputs, targets), longer.held_out(0, 5))
        assert (task.baseline, task.target) == (longer.baseline, longer.target)


def test_the_stored_training_loss_does_not_depend_on_the_test():
    plain, longer = (
        train(task={"name": "teacher_student", "growth": 100, "test_factor": it}, memory=8)
        for it in (1, 4)
    )
    np.testing.assert_equal(longer.train_loss, plain.train_loss)


def test_a_memory_of_zero_cannot_be_multiplied():
    with pytest.raises(InputError, match="would test the trained length"):
        space_of(task={"name": "copy", "test_factor": 4}, memory=0)


def test_adding_hides_both_values_once_it_is_longer_than_two():
    task = posed({"name": "adding", "test_factor": 2}, 2)
    assert task.held_out(0, 20_000)[1].var() == approx(task.baseline, rel=0.03)


@pytest.mark.parametrize(
    "options", [{}, {"normalize": False}, {"correlation": 0.8, "growth": 5}], ids=str
)
def test_the_teacher_is_kept_and_its_baseline_is_that_of_the_added_steps(options):
    task = posed({"name": "teacher_student", "test_factor": 3} | options, 30)
    inputs, targets = task.held_out(0, 10_000)
    response = task.tested.response
    assert response[:90] == approx(posed({"name": "teacher_student"} | options, 30).response)
    assert targets[0].ravel() == approx(np.convolve(inputs[0].ravel(), response)[90:270])
    late = inputs[:, 90:]
    gains = (late * targets).sum(0) / (late**2).sum(0)
    assert stored_loss(task, gains * late, targets) == approx(task.baseline, rel=0.03)
    assert task.target == task.baseline / 2


@pytest.mark.parametrize(
    ("name", "factor", "architecture"),
    [
        ("parity", 4, "attention"),
        ("parity", 9, "min_gru"),
        ("associative_recall", 2, {"name": "attention", "convolution": 2}),
        ("teacher_student", 2, "lru"),
        ("permutations", 2, "deltanet"),
        ("modular_arithmetic", 1, {"name": "lstm", "norm": "batch"}),
        ("parity", 1, {"name": "gru", "layers": 2, "block_norm": "batch"}),
    ],
    ids=str,
)
def test_a_pack_scores_what_its_model_gives_on_the_whole_held_out_set(name, factor, architecture):
    task = {"name": name, "test_factor": factor, "eval_size": 21}
    space = space_of(task=task, memory=16, architecture=architecture, training={"batch_size": 2})
    pack = Pack(
        trials_of(space),
        space.files,
        Kernels(torch.device("cpu"), "reference"),
        torch.device("cpu"),
    )
    inputs, targets = pack.task.held_out(0, 21)
    inputs = np.eye(pack.task.input_size)[inputs] if pack.task.symbolic else inputs
    found = pack.evaluate()[0, 0].item() / pack.task.tested.loss_unit
    outputs = pack.as_module()(torch.from_numpy(inputs).float()).detach().numpy()
    assert found == approx(stored_loss(pack.task, outputs[:, -targets.shape[1] :], targets), 1e-4)


def test_the_estimate_counts_the_longer_sequences():
    def cost(factor, memory):
        task, training = {"name": "parity", "test_factor": factor}, {"batch_size": 1}
        curve = curve_of(task=task, memory=memory, architecture="attention", training=training)
        return estimate_cost(curve, {})

    short, tested, long = cost(1, 64), cost(32, 64), cost(1, 2048)
    assert short.trial_bytes < tested.trial_bytes < long.trial_bytes
    assert cost(64, 64).trial_bytes == approx(2 * tested.trial_bytes, rel=0.03)
    assert short.trial_seconds < tested.trial_seconds < long.trial_seconds
    assert short.seed_bytes < tested.seed_bytes < long.seed_bytes


def test_a_users_model_is_scored_on_longer_sequences_alone_and_in_a_pack(own):
    space = {"memory": 6, "architecture": own + "Summing", "training": {"steps": 3}}
    plain, alone, packed = (
        train(task={"name": "parity", "test_factor": factor}, lr=lrs, **space)
        for factor, lrs in ((1, [0.01]), (5, [0.01]), (5, [0.01, 0.1]))
    )
    assert alone.train_loss == approx(plain.train_loss)
    assert packed.final_loss[0] == approx(alone.final_loss[0], rel=1e-5)
    assert alone.final_loss[0] > plain.final_loss[0]  # its logits grow with the length


def test_a_users_model_of_one_length_is_refused_with_the_cause(own, tmp_path):
    space = {"task": {"name": "parity", "test_factor": 2}, "memory": 6, "lr": [0.01]}
    space |= {"architecture": own + "Positional", "optimizer": "sgd"}
    with pytest.raises(InputError, match="test_factor makes held-out sequences longer"):
        explorer.sweep(space, store=tmp_path / "store", executor="local")


def test_a_users_task_receives_its_own_test_factor(own):
    space = space_of(task={"name": own + "Constant", "test_factor": 2.5})
    inputs, targets = build_task(space.tasks[0], 8, 0, space.files).held_out(0, 3)
    assert inputs.shape == (3, 8, 1) and (targets == 2.5).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": {"name": "copy", "test_factor": 0}}, "test_factor"),
        ({"task": {"name": "copy", "test_factor": 1.5}}, "test_factor.*integer"),
        ({"task": {"name": "static", "test_factor": 2}}, "test_factor"),
        ({"task": {"name": "copy", "test_factor": 200_000}}, "memory of 1,600,000"),
        ({"task": {"name": "teacher_student", "test_factor": 100_000}}, "length of 3,200,000"),
        ({"task": {"name": "permutations", "degree": 6}}, "degree.*5"),
        ({"task": "parity", "memory": 1}, "whole number of 2 or more"),
        ({"task": {"name": "associative_recall", "spread": "zipf"}}, "even.*power"),
        ({"task": {"name": "associative_recall", "key_length": 2}}, "memory of 24 or more"),
        (
            {
                "task": {"name": "parity", "test_factor": 2},
                "architecture": {"name": "lstm", "norm": "batch"},
            },
            "Use layer norm, or remove test_factor",
        ),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        space_of(**changes)


def test_a_task_that_cannot_be_longer_names_those_that_can():
    with pytest.raises(InputError, match=r"It is an option of .*parity.* only\."):
        space_of(task={"name": "static", "test_factor": 2})
