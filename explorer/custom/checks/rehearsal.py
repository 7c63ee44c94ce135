"""Fresh copies of a user's module with known weights and a tiny batch, for the checks to run."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from explorer.custom.adapters.network import ModuleNetwork, PackedNetwork
from explorer.kernels import Kernels
from explorer.kernels.compiler.cell import nudged
from explorer.models import Call
from explorer.models.network import PackInfo
from explorer.models.parameters import shaped_like
from explorer.tasks import build_task
from explorer.training.shared_state import undone

_BATCH = 3
# The rows of `Rehearsal.weights`. In the last, tiny weights are larger, so that a branch which they
# scale has a visible effect.
NEAR, ALSO_NEAR, LIFTED = range(3)


class Rehearsal:
    """The weights are a little off the initial ones, because those may be exactly zero."""

    def __init__(self, info: PackInfo) -> None:
        curve, files, device, *_ = info
        self.info = PackInfo(curve, files, device)
        self.task = task = build_task(curve.task, curve.memory, 0, files)
        self.call = Call(Kernels(), task.length, outputs="some")

    @cached_property
    def inputs(self) -> Tensor:
        """Random ids if that is what the network takes, and otherwise floats."""
        task, generator = self.task, torch.Generator().manual_seed(0)
        shape = 1, task.length, _BATCH
        with undone(self.info.curve.own_parts, self.info.files):
            takes_ids = task.symbolic and ModuleNetwork(task, self.info).first.takes_ids
        if takes_ids:
            return torch.randint(task.input_size, shape, generator=generator).to(self.info.device)
        return torch.rand(*shape, task.input_size, generator=generator).to(self.info.device)

    def others(self, inputs: Tensor) -> Tensor:
        """Inputs that differ from these everywhere."""
        return 1 - 2 * inputs if inputs.is_floating_point() else (inputs + 1) % self.task.input_size

    @cached_property
    def weights(self) -> Tensor:
        """Three trials' parameters, shaped (trial, parameter)."""
        initial = torch.from_numpy(ModuleNetwork(self.task, self.info).initialize(0)[0]).float()
        nudges = torch.randn(2, len(initial), generator=torch.Generator().manual_seed(0))
        near = initial * (1 + 1e-3 * nudges) + 1e-2 * nudges * (initial == 0)
        return torch.cat([near, nudged(initial)[None]]).to(self.info.device, torch.float32)

    def alone(self, row: int) -> ModuleNetwork:
        """Build a new copy that runs as plain torch, on one row of the weights."""
        network = ModuleNetwork(self.task, self.info)
        weights = network.layout.unpack(self.weights[row : row + 1])
        for name, parameter in network.trial_parameters(self.weights[row]).items():
            parameter.detach().copy_(shaped_like(parameter, weights[name])[0])
        return network

    def packed(self, trials: int) -> tuple[PackedNetwork, dict[str, Tensor], Tensor]:
        """Build a pack. Return it, its weights by name, and the matrix that they are views of."""
        network, trained = PackedNetwork(self.task, self.info), self.weights[:trials].clone()
        frozen = torch.from_numpy(network.initialize(0)[1]).to(trained).repeat(trials, 1)
        weights = network.layout.unpack(trained.requires_grad_()) | network.frozen.unpack(frozen)
        return network, weights, trained

    def outputs(self, network: ModuleNetwork, inputs: Tensor, training: bool) -> Tensor:
        if training:
            return network({}, inputs, replace(self.call, training=True))
        with torch.no_grad(), network.evaluating():
            return network({}, inputs, self.call)
