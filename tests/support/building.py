"""Short ways to make trials and models from the words of a search space."""

from types import SimpleNamespace

import torch

from explorer.kernels import Kernels
from explorer.models import Call
from explorer.models.network import stacked_network
from explorer.space import Trial, load_space
from explorer.training import train_pack

SPACE = {
    "task": "teacher_student",
    "memory": 8,
    "lr": [1e-3],
    "architecture": "lru",
    "optimizer": "sgd",
    "seeds": 1,
}


def space_of(**changes):
    return load_space(SPACE | changes)


def trials_of(space):
    return [
        Trial(curve, lr, seed)
        for curve in space.curves()
        for seed in space.seeds
        for lr in space.lrs
    ]


def curve_of(**changes):
    return next(space_of(**changes).curves())


def train(device="cpu", kernels="auto", **changes):
    space = space_of(**changes)
    return train_pack(trials_of(space), space.files, device, kernels)


def network_of(architecture, input_size, output_size, seeds=(0,), symbolic=False, **changes):
    """Return a network, and float64 parameters with a row for each seed."""
    options = curve_of(architecture=architecture, **changes).resolved().architecture
    ends = SimpleNamespace(input_size=input_size, output_size=output_size, symbolic=symbolic)
    ends.first_answer = 0 if symbolic and input_size == output_size else None
    network = stacked_network(options, ends)
    parameters, network.frozen_rows = (
        torch.stack([torch.from_numpy(row) for row in rows])
        for rows in zip(*map(network.initialize, seeds), strict=True)
    )
    return network, parameters


def weights_of(network, parameters):
    return network.layout.unpack(parameters) | network.frozen.unpack(
        network.frozen_rows.to(parameters)
    )


def outputs_of(network, parameters, inputs, kernels="reference", keep=None, **call):
    call = Call(Kernels(inputs.device, kernels), keep or inputs.shape[1], **call)
    return network(weights_of(network, parameters), inputs, call)


def assert_near(actual, expected, tolerance):
    """Compare against the largest value, since a sum's rounding does not shrink with the sum."""
    assert actual.shape == expected.shape
    scale = expected.abs().max().item() or 1.0
    assert (actual.cpu().double() - expected.cpu().double()).abs().max().item() <= tolerance * scale
