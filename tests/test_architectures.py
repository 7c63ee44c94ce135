"""The contract that every architecture in the catalog meets, and outside truth for each."""

import numpy as np
import pytest
import torch

from explorer.catalog import CATALOG
from tests.building import assert_near, network_of, outputs_of, train

ARCHITECTURES = [
    *({"name": name, "layers": layers} for name in CATALOG["architecture"] for layers in (1, 2)),
    {"name": "lstm", "init": "chrono"},
    {"name": "complex_diagonal", "normalize": True},
    {"name": "lru", "normalize": False},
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
    changed = torch.cat([inputs[:, :5], inputs[:, 5:] + 1], 1)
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
    exact = outputs_of(network, parameters.requires_grad_(), inputs)[:, -4:]
    fast = outputs_of(network, parameters.float(), inputs.float(), "auto", keep=4)
    assert_near(fast, exact, 2e-5)
    assert_near(*(torch.autograd.grad(y, parameters, mix.to(y))[0] for y in (fast, exact)), 2e-5)


@every_architecture
def test_a_trial_is_the_same_alone_in_a_pack_and_beside_a_divergence(architecture):
    shared = {"architecture": architecture, "training": {"steps": 20, "batch_size": 4}}
    alone = train(lr=1e-3, seeds=[1], optimizer={"name": "sgd", "clip": 0.5}, **shared)
    packed = train(
        lr=[1e-3, 1e30], seeds=[0, 1, 2], optimizer={"name": "sgd", "clip": [None, 0.5]}, **shared
    )
    assert packed.diverged_step[[1, 3, 5]].all()
    np.testing.assert_allclose(packed.train_loss[:, 8], alone.train_loss[:, 0], rtol=1e-4)
    np.testing.assert_allclose(packed.final_loss[8], alone.final_loss[0], rtol=1e-4)
    assert packed.final_loss[8] != packed.final_loss[6]


@pytest.mark.parametrize("name", CATALOG["architecture"])
def test_learns_an_easy_task(name):
    record = train(
        architecture={"name": name, "hidden": 16},
        task={"name": "copy", "items": 1, "symbols": 4},
        memory=2,
        lr=[3e-3, 1e-2, 3e-2],
        optimizer="adam",
        training={"steps": 150},
    )
    assert np.nanmin(record.final_loss) < record.target[0] / 2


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
    gradients = network.unpack(torch.autograd.grad(actual, ours, mix)[0]).values()
    for gradient, truth in zip(gradients, torch.autograd.grad(expected, theirs, mix), strict=True):
        assert_near(gradient[0], truth, 1e-5)


def initial(architecture, **changes):
    network, parameters = network_of({"hidden": 500} | architecture, 1, 1, **changes)
    return {name[2:]: value[0] for name, value in network.unpack(parameters).items()}


@pytest.mark.parametrize(("name", "gates"), [("gru", 3), ("lstm", 4)])
def test_chrono_spreads_time_scales_up_to_the_memory(name, gates):
    weights = initial({"name": name, "init": "chrono"}, memory=100)
    bias = (weights["bias_ih"] + weights["bias_hh"]).view(gates, -1)
    times = 1 / (1 - bias[1].sigmoid())
    assert 2 <= times.min() < 4 and 98 < times.max() <= 100
    assert torch.equal(bias[0], -bias[1] if name == "lstm" else 0 * bias[1])
    assert not bias[2:].any()


def test_diagonal_eigenvalues_start_on_the_tasks_ring():
    setting = {"memory": 20, "task": {"name": "teacher_student", "max_angle": 0.3}}
    plain = initial({"name": "complex_diagonal", "normalize": True}, **setting)
    decay = torch.complex(*plain["decay"].chunk(2))
    assert 0.95 <= decay.abs().min() < 0.951 and 0.999 < decay.abs().max() < 1
    assert 0 < decay.angle().min() < 0.01 and 0.29 < decay.angle().max() <= 0.3
    torch.testing.assert_close(plain["gamma"] ** 2, 1 - decay.abs() ** 2)


@pytest.mark.parametrize("name", ["complex_diagonal", "lru"])
def test_both_diagonal_layers_start_as_the_same_function(name):
    setting = {"hidden": 8, "normalize": True}
    weights = initial({"name": "complex_diagonal"} | setting)
    decay, driving, reading = (
        torch.complex(*weights[key].flatten().chunk(2)) for key in ("decay", "B", "C")
    )
    response = (
        reading.conj() * weights["gamma"] * driving * decay ** torch.arange(12)[:, None]
    ).sum(1)
    impulse = torch.eye(1, 12, dtype=torch.float64).view(1, 12, 1, 1)
    outputs = outputs_of(*network_of({"name": name} | setting, 1, 1), impulse)
    torch.testing.assert_close(outputs.flatten(), response.real)
