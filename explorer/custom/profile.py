"""What a tiny batch shows of a user's module: whether it can be packed, and what it costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from explorer.catalog.own import OwnArchitecture
from explorer.custom.module import ModuleNetwork
from explorer.custom.packed_module import PackedModule, check_structure
from explorer.custom.state import watch
from explorer.errors import NotPackable
from explorer.kernels import reference
from explorer.models import Call
from explorer.models.network import as_reals, flattened
from explorer.space import Curve
from explorer.tasks import build_task

_BATCH = 3
_TOLERANCE = 1e-3
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class ModuleProfile:
    # Why its trials must run one after another, if they must.
    obstacle: str | None
    # The tensors that a step keeps for its backward pass, and their numbers for each token.
    kept_tensors: int
    activations: int
    size: int
    frozen_size: int


_profiles: dict[object, ModuleProfile] = {}


def profile(curve: Curve, files: Mapping[str, bytes], device: torch.device = _CPU) -> ModuleProfile:
    key = curve.task, curve.memory, curve.architecture, device
    if key not in _profiles:
        _profiles[key] = Rehearsal(curve, files, device).profile()
    return _profiles[key]


class Rehearsal:
    """Runs fresh copies of a module on weights a little off the initial ones, which may be zero."""

    def __init__(self, curve: Curve, files: Mapping[str, bytes], device: torch.device = _CPU):
        assert isinstance(curve.architecture, OwnArchitecture)
        task = build_task(curve.resolved().task, curve.memory, 0, files)
        self._arguments = curve.architecture, task, curve.memory, 0, files, device
        self._call, generator = Call(reference, task.length), torch.Generator().manual_seed(0)
        self._inputs = torch.rand(1, task.length, _BATCH, task.input_size, generator=generator)
        self._inputs = self._inputs.to(device)

    def profile(self) -> ModuleProfile:
        network, sizes = self._alone(0), []
        held = [*network.module.parameters(), *network.module.buffers()]
        weights = {it.data_ptr() for it in held if not it.is_sparse}

        def note(tensor: Tensor) -> Tensor:
            sizes.append(0 if tensor.is_sparse or tensor.data_ptr() in weights else tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network({}, self._inputs, replace(self._call, training=True))
        length, size = self._inputs.shape[1], network.layout.size
        activations = max(sum(sizes) // (_BATCH * length), network.activations(length) // 4)
        frozen_size = max(sum(it.numel() for it in held) - size, 0)
        return ModuleProfile(self._obstacle(), len(sizes), activations, size, frozen_size)

    def looks_ahead(self) -> bool:
        """Whether changing later inputs changes an earlier output, in training or evaluation."""
        half = self._inputs.shape[1] // 2
        later, earlier = (slice(None), slice(half, None)), (slice(None), slice(half))
        return half > 0 and any(self._leaks(later, earlier, mode) for mode in (True, False))

    def mixes_sequences(self) -> bool:
        """Whether, in evaluation, one sequence of a batch changes the others' outputs."""
        every = slice(None)
        return self._leaks((every, every, 1), (every, every, slice(None, None, 2)), False)

    def _leaks(self, source: tuple, target: tuple, training: bool) -> bool:
        changed = self._inputs.clone()
        changed[source] = 1 - 2 * changed[source]
        a, b = (self._output(self._alone(0), it, training) for it in (self._inputs, changed))
        # An FFT spreads its rounding errors everywhere.
        return bool((a - b)[target].abs().max() > 1e-4 * a.abs().max())

    def _obstacle(self) -> str | None:
        try:
            check_structure(ModuleNetwork(*self._arguments).module)
            packed = self._results_packed()
            alone = [self._results_alone(row) for row in (0, 1)]
        except NotPackable as error:
            return str(error)
        expected = [torch.cat(pair) for pair in zip(*alone, strict=True)]
        return "under torch.func.vmap it gives other numbers" if _differ(packed, expected) else None

    @cached_property
    def _weights(self) -> Tensor:
        initial = torch.from_numpy(ModuleNetwork(*self._arguments).initialize(0)[0]).float()
        nudges = torch.randn(2, len(initial), generator=torch.Generator().manual_seed(0))
        return (initial * (1 + 1e-3 * nudges) + 1e-2 * nudges * (initial == 0)).to(self._inputs)

    def _alone(self, row: int) -> ModuleNetwork:
        network = ModuleNetwork(*self._arguments)
        weights = network.layout.unpack(self._weights[row : row + 1])
        for name, parameter in network.trial_parameters(self._weights[row]).items():
            as_reals(parameter.detach()).copy_(weights[name][0])
        return network

    def _output(self, network: ModuleNetwork, inputs: Tensor, training: bool) -> Tensor:
        if training:
            return network({}, inputs, replace(self._call, training=True))
        with torch.no_grad(), network.evaluating():
            return network({}, inputs, self._call)

    def _results_alone(self, row: int) -> list[Tensor]:
        """Two outputs in training and one in evaluation, then the second one's gradient."""
        network = self._alone(row)
        parameters = list(network.trial_parameters(self._weights[row]).values())
        has_changed = watch(parameters)
        outputs = [self._output(network, self._inputs, True) for _ in range(2)]
        if has_changed():
            raise NotPackable("it changes a parameter in forward")
        outputs[1].square().sum().backward()
        gradients = [it.grad for it in parameters if it.grad is not None and not it.grad.is_sparse]
        if len(gradients) < len(parameters):
            raise NotPackable("a parameter gets a sparse gradient, or none")
        return [*outputs, self._output(network, self._inputs, False), flattened(gradients)]

    def _results_packed(self) -> list[Tensor]:
        network, trained = PackedModule(*self._arguments), self._weights.clone().requires_grad_()
        frozen = torch.from_numpy(network.initialize(0)[1]).to(self._inputs).repeat(2, 1)
        weights = network.layout.unpack(trained) | network.frozen.unpack(frozen)
        calls = [replace(self._call, training=mode) for mode in (True, True, False)]
        outputs = [network(weights, self._inputs, call) for call in calls]
        try:
            return [*outputs, *torch.autograd.grad(outputs[1].square().sum(), trained)]
        except RuntimeError as error:
            raise NotPackable("its backward pass fails after torch.func.vmap") from error


def _differ(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    for pair in zip(actual, expected, strict=True):
        a, b = (it.detach().double().nan_to_num(0, 0, 0) for it in pair)
        if (a - b).norm() > _TOLERANCE * b.norm():
            return True
    return False
