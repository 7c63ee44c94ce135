"""What a tiny batch shows of a user's module: whether it can be packed, and what it costs."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from explorer.catalog import Training
from explorer.custom.network import ModuleNetwork, PackedNetwork
from explorer.custom.packed_module import check_structure
from explorer.custom.state import watch
from explorer.errors import NotPackable
from explorer.kernels import Kernels
from explorer.kernels.compiler.cell import nudged
from explorer.models import Call
from explorer.models.layer import Weights
from explorer.models.network import Footprint, PackInfo
from explorer.models.parameters import flattened, shaped_like
from explorer.space import Trial
from explorer.tasks import build_task
from explorer.training.pack import Pack
from explorer.training.selfcheck import differ

_BATCH = 3
# A batch that no kernel pads.
_WHOLE_BATCH = 16
# The row of weights in which tiny ones are larger, so that a branch that they scale shows.
_LIFTED = 2
_TOLERANCE = 1e-3
# For the losses of a user's optimizer over a few steps.
_TRAINING_TOLERANCE = 2e-5


class ModuleProfile(NamedTuple):
    # Why its trials must run one after another, if they must.
    obstacle: str | None
    footprint: Footprint


_profiles: dict[object, ModuleProfile] = {}
_tolerates_rounding: dict[object, bool] = {}


def profile(info: PackInfo) -> ModuleProfile:
    curve = info.curve
    if (key := (curve.task, curve.memory, curve.architecture, info.device)) not in _profiles:
        _profiles[key] = Rehearsal(info).profile()
    return _profiles[key]


def check_packing(info: PackInfo) -> None:
    """Raise `NotPackable` unless the module trains in a pack as it does alone.

    An optimizer that takes eigenvectors of a nearly singular matrix magnifies a pack's rounding
    errors, and the user would then get other losses here than from their own loop.
    """
    if obstacle := profile(info).obstacle:
        raise NotPackable(obstacle)
    curve = replace(info.curve, training=Training(steps=16, batch_size=5), study=None)

    def losses(count: int) -> Tensor:
        pack = Pack([Trial(curve, 0.01, 0)] * count, info.files, Kernels(), info.device)
        return torch.stack([pack.step(batch)[0, 0] for batch in pack.feed.block(0)])

    if (key := (curve, info.device)) not in _tolerates_rounding:
        _tolerates_rounding[key] = True  # for the pack of two, which comes through here itself
        try:
            _tolerates_rounding[key] = curve.optimizer.is_batched or torch.allclose(
                losses(2), losses(1), _TRAINING_TOLERANCE, 0, equal_nan=True
            )
        except BaseException:
            del _tolerates_rounding[key]
            raise
    if not _tolerates_rounding[key]:
        raise NotPackable(f"with {curve.optimizer.name}, a pack's rounding changes its losses")


class Rehearsal:
    """Runs fresh copies of a module on weights a little off the initial ones, which may be zero."""

    def __init__(self, info: PackInfo) -> None:
        curve, files, device, *_ = info
        task = build_task(curve.task, curve.memory, 0, files)
        self._arguments = task, PackInfo(curve, files, device)
        self._call, generator = Call(Kernels(), task.length), torch.Generator().manual_seed(0)
        self._inputs = torch.rand(1, task.length, _BATCH, task.input_size, generator=generator)
        self._inputs = self._inputs.to(device)
        # The outputs on those inputs, by row of weights and mode. Every test for a leak needs them.
        self._unchanged: dict[tuple[int, bool], Tensor] = {}
        self._fast = replace(
            self._call, kernels=Kernels(device if curve.architecture.uses_kernels else None)
        )

    def profile(self) -> ModuleProfile:
        network, obstacle = self._alone(0), self._obstacle()
        held = [*network.modules.parameters(), *network.modules.buffers()]
        plain, operations = _saved(network, {}, held, self._inputs, self._call)
        activations = plain
        if not obstacle and self._fast.kernels.chosen != "reference":
            packed, weights, _ = self._packed(1)
            inputs = self._inputs[:, :, :1].repeat(1, 1, _WHOLE_BATCH, 1)
            packed(weights, inputs, replace(self._fast, training=True))  # which checks a cell
            activations, operations = _saved(packed, weights, weights.values(), inputs, self._fast)
        # A fused layer hides what it keeps. A gated cell of this size would keep this much.
        activations = max(activations, 4 * math.isqrt(network.layout.size))
        frozen = max(sum(it.numel() for it in held) - network.layout.size, 0)
        footprint = activations, frozen, operations, bool(obstacle), max(plain - activations, 0)
        return ModuleProfile(obstacle, Footprint(*footprint))

    def has_recurrent_parameters(self) -> bool:
        return any(it.is_recurrent for it in self._alone(0).layout.parameters.values())

    def looks_ahead(self) -> bool:
        """Whether changing later inputs changes an earlier output, in training or evaluation.

        A layer that works in chunks may leak only inside one, so several steps are tried.
        """
        length, every = self._inputs.shape[1], slice(None)
        return any(
            self._leaks((every, slice(step, None)), (every, slice(step)), mode)
            for step in {1, length // 2, length - 1} - {0, length}
            for mode in (True, False)
        )

    def mixes_sequences(self) -> bool:
        """Whether, in evaluation, one sequence of a batch changes the others' outputs."""
        every = slice(None)
        return self._leaks((every, every, 1), (every, every, slice(None, None, 2)), False)

    def _leaks(self, source: tuple, target: tuple, training: bool) -> bool:
        changed = self._inputs.clone()
        changed[source] = 1 - 2 * changed[source]

        def leaks(row: int) -> bool:
            if (row, training) not in self._unchanged:
                outputs = self._output(self._alone(row), self._inputs, training)
                self._unchanged[row, training] = outputs.detach()
            a, b = self._unchanged[row, training], self._output(self._alone(row), changed, training)
            # An FFT spreads its rounding errors everywhere.
            return bool((a - b)[target].abs().max() > 1e-4 * a.abs().max())

        return leaks(0) or leaks(_LIFTED)

    def _obstacle(self) -> str | None:
        try:
            network = ModuleNetwork(*self._arguments)
            check_structure(network.modules, network.options.implementation().marks)
            packed = self._results_packed()
            alone = [self._results_alone(row) for row in (0, 1)]
        except NotPackable as error:
            return "; ".join([*self._fast.kernels.fallbacks.values(), str(error)])
        expected = [torch.cat(pair) for pair in zip(*alone, strict=True)]
        is_wrong = differ(packed, expected, _TOLERANCE)
        return "under torch.func.vmap it gives other numbers" if is_wrong else None

    @cached_property
    def _weights(self) -> Tensor:
        initial = torch.from_numpy(ModuleNetwork(*self._arguments).initialize(0)[0]).float()
        nudges = torch.randn(2, len(initial), generator=torch.Generator().manual_seed(0))
        near = initial * (1 + 1e-3 * nudges) + 1e-2 * nudges * (initial == 0)
        return torch.cat([near, nudged(initial)[None]]).to(self._inputs)

    def _alone(self, row: int) -> ModuleNetwork:
        network = ModuleNetwork(*self._arguments)
        weights = network.layout.unpack(self._weights[row : row + 1])
        for name, parameter in network.trial_parameters(self._weights[row]).items():
            parameter.detach().copy_(shaped_like(parameter, weights[name])[0])
        return network

    def _output(self, network: ModuleNetwork, inputs: Tensor, training: bool) -> Tensor:
        if training:
            return network({}, inputs, replace(self._call, training=True))
        with torch.no_grad(), network.evaluating():
            return network({}, inputs, self._call)

    def _results_alone(self, row: int) -> list[Tensor]:
        """Two outputs in training and one in evaluation, then the second one's gradient."""
        network = self._alone(row)
        named = network.trial_parameters(self._weights[row])
        has_changed = watch(list(named.values()))
        outputs = [self._output(network, self._inputs, True) for _ in range(2)]
        if has_changed():
            raise NotPackable("it changes a parameter in forward")
        outputs[1].square().sum().backward()
        for name, it in named.items():
            if it.grad is None or it.grad.is_sparse:
                raise NotPackable(f"its parameter {name} gets a sparse gradient, or none")
        gradients: list[Any] = [it.grad for it in named.values()]
        return [*outputs, self._output(network, self._inputs, False), flattened(gradients)]

    def _packed(self, trials: int) -> tuple[PackedNetwork, dict[str, Tensor], Tensor]:
        network, trained = PackedNetwork(*self._arguments), self._weights[:trials].clone()
        frozen = torch.from_numpy(network.initialize(0)[1]).to(self._inputs).repeat(trials, 1)
        weights = network.layout.unpack(trained.requires_grad_()) | network.frozen.unpack(frozen)
        return network, weights, trained

    def _results_packed(self) -> list[Tensor]:
        network, weights, trained = self._packed(2)
        calls = [replace(self._fast, training=mode) for mode in (True, True, False)]
        outputs = [network(weights, self._inputs, call) for call in calls]
        try:
            return [*outputs, *torch.autograd.grad(outputs[1].square().sum(), trained)]
        except RuntimeError as error:
            raise NotPackable("its backward pass fails after torch.func.vmap") from error


def _saved(
    network: ModuleNetwork, weights: Weights, held: Iterable[Tensor], inputs: Tensor, call: Call
) -> tuple[int, int]:
    """What autograd keeps besides the `held` weights: floats for each token, and tensors."""
    addresses, sizes = {it.data_ptr() for it in held if not it.is_sparse}, []

    def note(tensor: Tensor) -> Tensor:
        sizes.append(0 if tensor.is_sparse or tensor.data_ptr() in addresses else tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network(weights, inputs, replace(call, training=True))
    return sum(sizes) // inputs[..., 0].numel(), len(sizes)
