"""The contract that every architecture in the catalog meets, and outside truth for each."""

import numpy as np
import pytest
import torch

from explorer.catalog import LAYER_KINDS
from tests.support.building import assert_near, network_of, outputs_of, train

BLOCKS = {"layers": 2, "residual": True, "glu": True, "block_norm": "layer"}
ARCHITECTURES = [
    *({"name": name} | stack for name in LAYER_KINDS for stack in ({}, {"layers": 2}, BLOCKS)),
    *({"name": "lstm", "norm": norm, "init": "chrono"} for norm in ("weight", "layer", "batch")),
    {"name": "complex_diagonal", "normalize": True},
    {"name": "lru", "normalize": False, "block_norm": "batch"},
    {"name": "block_diagonal", "block_size": 3},
    {"name": "slstm", "heads": 2},
    {"name": "rg_lru", "heads": 2, "init": "chrono"},
    {"name": "attention", "heads": 3, "convolution": 2},
    {"name": "mamba", "convolution": 0},
    {"name": "mlp", "norm": "batch", "activation": "tanh", "layers": 3},
]
every_architecture = pytest.mark.parametrize(
    "architecture",
    [{"hidden": 6} | options for options in ARCHITECTURES],
    ids=lambda options: "-".join(map(str, list(options.values())[1:])),
)


def sequences(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@every_architecture
def test_is_causal(architecture):
    network, parameters = network_of(architecture, 3, 2)
    inputs = sequences(1, 9, 4, 3).float()
    changed = torch.cat([inputs[:, :5], inputs[:, 5:].flip(2)], 1)
    before, after = (outputs_of(network, parameters.float(), x, "auto") for x in (inputs, changed))
    assert torch.equal(before[:, :5], after[:, :5])
    assert not torch.allclose(before[:, 5:], after[:, 5:])


@every_architecture
def test_gradients_match_finite_differences(architecture):
    network, parameters = network_of(architecture, 3, 2, seeds=(0, 1))
    inputs = sequences(1, 5, 3, 3)
    assert torch.autograd.gradcheck(
        lambda values: outputs_of(network, values, inputs),
        parameters.requires_grad_(),
        fast_mode=True,
    )


@every_architecture
def test_fast_kernels_and_a_short_readout_change_nothing(architecture):
    network, parameters = network_of(architecture, 3, 2, seeds=(0, 1))
    inputs, mix = sequences(2, 11, 3, 3), sequences(2, 4, 3, 2)

    def results(dtype, kernels, keep):
        values = parameters.to(dtype, copy=True).requires_grad_()
        outputs = outputs_of(network, values, inputs.to(dtype), kernels, keep)[:, -4:]
        return outputs.detach(), torch.autograd.grad(outputs, values, mix.to(dtype))[0]

    fast, rounded = results(torch.float32, "auto", 4), results(torch.float32, "reference", 11)
    for actual, plain, exact in zip(
        fast, rounded, results(torch.float64, "reference", 11), strict=True
    ):
        # Some stacks amplify rounding, so the yardstick is what float32 costs the reference.
        rounding = ((plain - exact).abs().max() / exact.abs().max()).item()
        assert_near(actual, exact, max(2e-5, 4 * rounding))


@pytest.mark.slow
@every_architecture
def test_a_trial_is_the_same_alone_in_a_pack_and_beside_a_divergence(architecture):
    shared = {
        "task": {"name": "teacher_student", "length": 8, "eval_size": 32},
        "architecture": architecture | {"dropout": 0.2},
        "training": {"steps": 20, "batch_size": 8},
    }
    wanted, wild = {"name": "sgd", "clip": 0.5, "noise": 0.01}, {"name": "sgd", "noise": 1e38}
    alone = train(lr=1e-3, seeds=[1], optimizer=wanted, **shared)
    packed = train(lr=[1e-3, 1e30], seeds=[0, 1, 2], optimizer=[wild, wanted], **shared)
    assert packed.diverged_step[[1, 3, 5]].all()
    np.testing.assert_allclose(packed.train_loss[:, 8], alone.train_loss[:, 0], rtol=1e-4)
    np.testing.assert_allclose(packed.final_loss[8], alone.final_loss[0], rtol=1e-4)
    assert packed.final_loss[8] != packed.final_loss[6]


@pytest.mark.slow
@pytest.mark.parametrize(
    "architecture",
    [
        *({"name": name} for name in LAYER_KINDS if name != "mlp"),
        *({"name": "lstm", "norm": norm} for norm in ("weight", "layer", "batch")),
    ],
    ids=str,
)
def test_learns_an_easy_task(architecture):
    record = train(
        architecture=architecture | {"hidden": 16},
        task={"name": "copy", "items": 1, "symbols": 4},
        memory=2,
        lr=[1e-2, 3e-2],
        optimizer="adam",
        training={"steps": 150},
    )
    assert np.nanmin(record.final_loss) < record.target[0] / 2


@pytest.mark.parametrize(
    ("task", "memory"),
    [
        ("copy", 2),
        ("selective_copy", 2),
        ("associative_recall", 16),
        ("adding", 50),
        ({"name": "teacher_student", "correlation": 0.9, "growth": 5}, 8),
    ],
    ids=str,
)
def test_the_mlp_never_beats_a_memory_tasks_baseline(task, memory):
    task = ({"name": task} if isinstance(task, str) else task) | {"eval_size": 8000}
    training = {"steps": 200, "eval_every": 200, "batch_size": 64}
    record = train(
        task=task, memory=memory, architecture="mlp", optimizer="adam", lr=0.02, training=training
    )
    assert record.final_loss[0] == pytest.approx(record.baseline[0], rel=0.05)


def test_the_mlp_learns_the_task_that_needs_no_memory():
    record = train(
        task="static", architecture="mlp", optimizer="adam", lr=0.02, training={"steps": 600}
    )
    assert record.final_loss[0] < record.target[0]


@pytest.mark.parametrize("kernels", ["auto", "reference"])
@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("name", ["rnn", "gru", "lstm"])
def test_cells_match_torch_nn(name, layers, kernels):
    network, parameters = network_of({"name": name, "hidden": 20, "layers": layers}, 3, 2)
    cell, head = getattr(torch.nn, name.upper())(3, 20, layers), torch.nn.Linear(20, 2)
    theirs = [*cell.parameters(), *head.parameters()]
    torch.nn.utils.vector_to_parameters(parameters[0].float(), theirs)
    inputs, mix = sequences(1, 30, 5, 3).float(), sequences(30, 5, 2).float()
    ours = parameters.float().requires_grad_()
    actual, expected = outputs_of(network, ours, inputs, kernels)[0], head(cell(inputs[0])[0])
    assert_near(actual, expected, 1e-5)
    gradients = network.layout.unpack(torch.autograd.grad(actual, ours, mix)[0]).values()
    for gradient, truth in zip(gradients, torch.autograd.grad(expected, theirs, mix), strict=True):
        assert_near(gradient[0], truth, 1e-5)
