"""Whether a user's module trains in a pack as it does alone, and how much memory it needs."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from explorer.catalog import Training
from explorer.custom.adapters.network import ModuleNetwork, ModuleProfile, PackedNetwork
from explorer.custom.adapters.packed_module import check_structure
from explorer.custom.checks.rehearsal import ALSO_NEAR, NEAR, Rehearsal
from explorer.custom.code.options import own_parts
from explorer.errors import NotPackable
from explorer.kernels import Kernels
from explorer.kernels.one_trial import OnKernels
from explorer.models import Call
from explorer.models.layer import Weights
from explorer.models.network import Footprint, PackInfo
from explorer.models.parameters import flattened
from explorer.space import Trial
from explorer.tasks import Task
from explorer.training.pack import SHARES_STATE, Pack
from explorer.training.selfcheck import differ
from explorer.training.shared_state import undone, watching
from explorer.training.state import watch

# A batch that no kernel pads.
_WHOLE_BATCH = 16
# For a module's outputs and gradients.
_TOLERANCE = 1e-3
# For the losses of a user's optimizer over a few steps.
_TRAINING_TOLERANCE = 2e-5

_profiles: dict[object, ModuleProfile] = {}
_calls_ops: dict[object, bool] = {}
_tolerates_rounding: dict[object, bool] = {}


def checked_network(task: Task, info: PackInfo) -> ModuleNetwork:
    """Build a user's architecture. Raise `NotPackable` if packing would change its losses."""
    if info.trials == 1:
        return ModuleNetwork(task, info, partial(profile, info))
    if obstacle := profile(info).obstacle:
        raise NotPackable(obstacle)
    with undone(info.curve.own_parts, info.files):
        _check_optimizer(info)
    return PackedNetwork(task, info, partial(profile, info))


def profile(info: PackInfo) -> ModuleProfile:
    curve = info.curve
    if (key := (curve.task, curve.memory, curve.architecture, info.device)) not in _profiles:
        with undone(curve.own_parts, info.files):
            rehearsal = Rehearsal(info)
            is_compiled = curve.architecture.uses_kernels or calls_ops(info)
            fast = replace(rehearsal.call, kernels=Kernels(info.device if is_compiled else None))
            obstacle = _obstacle(rehearsal, fast)
            _profiles[key] = ModuleProfile(obstacle, _footprint(rehearsal, fast, not obstacle))
    return _profiles[key]


def calls_ops(info: PackInfo) -> bool:
    """Whether a whole model calls `explorer.ops`. One that does not is left to plain torch."""
    curve = info.curve
    if (key := (curve.task, curve.memory, curve.architecture)) not in _calls_ops:
        with undone(curve.own_parts, info.files):
            rehearsal, mode = Rehearsal(info), OnKernels(Kernels(), is_packed=False)
            network = ModuleNetwork(rehearsal.task, rehearsal.info)
            with mode:
                rehearsal.outputs(network, rehearsal.inputs, True)
        _calls_ops[key] = mode.saw_ops
    return _calls_ops[key]


def _check_optimizer(info: PackInfo) -> None:
    """Raise `NotPackable` if a user's optimizer magnifies the rounding errors of a pack.

    One that takes eigenvectors of a nearly singular matrix does, and the user would then get other
    losses here than from their own loop.
    """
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


def _obstacle(rehearsal: Rehearsal, fast: Call) -> str | None:
    try:
        network = rehearsal.alone(NEAR)
        check_structure(network.modules)
        # An error of the module's own is raised here, before vmap could be blamed for it.
        alone = [_results_alone(rehearsal, row) for row in (NEAR, ALSO_NEAR)]
        packed = _results_packed(rehearsal, fast)
    except NotPackable as error:
        return "; ".join([*fast.kernels.fallbacks.values(), str(error)])
    expected = [torch.cat(pair) for pair in zip(*alone, strict=True)]
    is_wrong = differ(packed, expected, _TOLERANCE)
    return "under torch.func.vmap it gives other numbers" if is_wrong else None


def _results_alone(rehearsal: Rehearsal, row: int) -> list[Tensor]:
    """Return two outputs in training and one in evaluation, and then the second one's gradient."""
    network, inputs = rehearsal.alone(row), rehearsal.inputs
    named = network.trial_parameters(rehearsal.weights[row])
    has_changed = watch(list(named.values()))
    shares_state = watching(own_parts(network.options), rehearsal.info.files)
    outputs = [rehearsal.outputs(network, inputs, True) for _ in range(2)]
    if shares_state():
        raise NotPackable(SHARES_STATE)
    if has_changed():
        raise NotPackable("it changes a parameter in forward")
    outputs[1].square().sum().backward()
    for name, parameter in named.items():
        if parameter.grad is None or parameter.grad.is_sparse:
            raise NotPackable(f"its parameter {name} gets a sparse gradient, or none")
    gradients: list[Any] = [parameter.grad for parameter in named.values()]
    return [*outputs, rehearsal.outputs(network, inputs, False), flattened(gradients)]


def _results_packed(rehearsal: Rehearsal, fast: Call) -> list[Tensor]:
    network, weights, trained = rehearsal.packed(2)
    calls = [replace(fast, training=mode) for mode in (True, True, False)]
    outputs = [network(weights, rehearsal.inputs, call) for call in calls]
    try:
        return [*outputs, *torch.autograd.grad(outputs[1].square().sum(), trained)]
    except RuntimeError as error:
        raise NotPackable("its backward pass fails after torch.func.vmap") from error


def _footprint(rehearsal: Rehearsal, fast: Call, is_packable: bool) -> Footprint:
    network = rehearsal.alone(NEAR)
    held = [*network.modules.parameters(), *network.modules.buffers()]
    plain, operations = _saved(network, {}, held, rehearsal.inputs, rehearsal.call)
    activations = plain
    # A whole model keeps the reference's figure, which leaves room for the kernels' padding.
    if is_packable and network.options.uses_kernels and fast.kernels.chosen != "reference":
        packed, weights, _ = rehearsal.packed(1)
        inputs = rehearsal.inputs[:, :, :1].repeat_interleave(_WHOLE_BATCH, 2)
        packed(
            weights, inputs, replace(fast, training=True)
        )  # a cell's first call checks its loops
        activations, operations = _saved(packed, weights, weights.values(), inputs, fast)
    # A fused layer hides what it keeps. A gated cell of this size would keep this much.
    tables = network.first.takes_ids * network.first.size + network.has_logits * network.last.size
    inner = network.layout.size - tables * network.options.has_roles
    activations = max(activations, 4 * math.isqrt(max(inner, 0)))
    frozen = max(sum(tensor.numel() for tensor in held) - network.layout.size, 0)
    return Footprint(activations, frozen, operations, not is_packable, max(plain - activations, 0))


def _saved(
    network: ModuleNetwork, weights: Weights, held: Iterable[Tensor], inputs: Tensor, call: Call
) -> tuple[int, int]:
    """What autograd keeps besides the `held` weights: floats for each token, and tensors."""
    addresses, sizes = {tensor.data_ptr() for tensor in held if not tensor.is_sparse}, []

    def note(tensor: Tensor) -> Tensor:
        sizes.append(0 if tensor.is_sparse or tensor.data_ptr() in addresses else tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network(weights, inputs, replace(call, training=True))
    return sum(sizes) // inputs.shape[:3].numel(), len(sizes)
