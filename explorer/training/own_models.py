"""What one tiny batch shows of a user's module: whether it packs, its cost, and its mistakes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from explorer.catalog.own import OwnArchitecture
from explorer.kernels import reference
from explorer.models import Call
from explorer.models.own import OwnNetwork
from explorer.space import Curve, Trial
from explorer.tasks import build_task

_BATCH = 3
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Habits:
    # Why its trials must run one after another, if they must.
    obstacle: str | None
    # The tensors that a step keeps for its backward pass, and their numbers for each token.
    kept_tensors: int
    activations: int
    size: int
    frozen_size: int


_habits: dict[object, Habits] = {}


def habits(curve: Curve, files: Mapping[str, bytes]) -> Habits:
    key = curve.task, curve.memory, curve.architecture
    if key not in _habits:
        sample = _Sample(curve, files)
        layouts = sample.network.layout.size, sample.network.frozen.size
        _habits[key] = Habits(sample.obstacle(), *sample.kept(), *layouts)
    return _habits[key]


def separately(trials: Sequence[Trial], files: Mapping[str, bytes]) -> list[Sequence[Trial]]:
    """Cut a pack into the parts that can be one program: for a user's module, seeds or trials."""
    if not isinstance(trials[0].curve.architecture, OwnArchitecture) or len(trials) == 1:
        return [trials]
    if habits(trials[0].curve, files).obstacle:
        return [[trial] for trial in trials]
    seeds = dict.fromkeys(trial.seed for trial in trials)
    return [[trial for trial in trials if trial.seed == seed] for seed in seeds]


def looks_ahead(curve: Curve, files: Mapping[str, bytes]) -> bool:
    """Whether changing the later inputs changes an earlier output, in training or evaluation."""
    sample = _Sample(curve, files)
    half, changed = sample.inputs.shape[1] // 2, sample.inputs.clone()
    changed[:, half:] = 1 - 2 * changed[:, half:]
    for training in (True, False) if half else ():
        a, b = (sample.run([0], [training], it)[0].detach() for it in (sample.inputs, changed))
        # An FFT leaks its rounding errors backwards.
        if (a - b)[:, :half].abs().max() > 1e-4 * a.abs().max():
            return True
    return False


def mixes_sequences(curve: Curve, files: Mapping[str, bytes]) -> bool:
    """Whether, in evaluation, one sequence of a batch changes the others' outputs."""
    sample = _Sample(curve, files)
    changed = sample.inputs.clone()
    changed[:, :, 1] = 1 - 2 * changed[:, :, 1]
    a, b = (sample.run([0], [False], it)[0].detach() for it in (sample.inputs, changed))
    return bool((a - b)[:, :, ::2].abs().max() > 1e-4 * a.abs().max())


def differs_from_plain_torch(curve: Curve, files: Mapping[str, bytes]) -> bool:
    """Whether two calls and a backward pass give other numbers on the module's own weights."""
    sample = _Sample(curve, files, nudge=0)
    *ours, _ = sample.run([0], [True, True], sample.inputs)
    network, outputs = sample.network, []
    for _ in range(2):
        with network.running(True, sample.inputs.device):
            outputs.append(network.module(sample.inputs[0].transpose(0, 1).clone()).transpose(0, 1))
    weights = [network.module.get_parameter(name) for name in network.layout.shapes]
    found = torch.autograd.grad(outputs[1].square().sum(), weights, materialize_grads=True)
    pieces = (torch.view_as_real(it.resolve_conj()) if it.is_complex() else it for it in found)
    return _differ(ours, [*outputs, torch.cat([piece.flatten() for piece in pieces])])


def _differ(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    for pair in zip(actual, expected, strict=True):
        a, b = (it.detach().double().nan_to_num(0, 0, 0).flatten() for it in pair)
        if (a - b).norm() > _TOLERANCE * b.norm():
            return True
    return False


class _Sample:
    """Two trials' weights, each a little off the initial ones, which may hold zeros."""

    def __init__(self, curve: Curve, files: Mapping[str, bytes], nudge: float = 1) -> None:
        assert isinstance(curve.architecture, OwnArchitecture)
        task = build_task(curve.resolved().task, curve.memory, 0, files)
        self._arguments = curve.architecture, task, curve.memory, 0, files
        self.network = OwnNetwork(*self._arguments)
        trained, frozen = (torch.from_numpy(row).float() for row in self.network.initialize(0))
        generator = torch.Generator().manual_seed(0)
        nudges = nudge * torch.randn(2, len(trained), generator=generator)
        self._trained = trained * (1 + 1e-3 * nudges) + 1e-2 * nudges * (trained == 0)
        self._frozen = frozen.expand(2, -1)
        self.inputs = torch.rand(1, task.length, _BATCH, task.input_size, generator=generator)

    def run(self, rows: list[int], modes: Sequence[bool], inputs: Tensor) -> list[Tensor]:
        """A fresh module's outputs in these modes, then its gradient and its buffers."""
        network = OwnNetwork(*self._arguments)
        trained, frozen = self._trained[rows].requires_grad_(), self._frozen[rows]
        weights = network.layout.unpack(trained) | network.frozen.unpack(frozen)
        call = Call(reference, inputs.shape[1])
        outputs = [network(weights, inputs, replace(call, training=mode)) for mode in modes]
        last = outputs[min(len(outputs) - 1, 1)]
        return [*outputs, *torch.autograd.grad(last.square().sum(), trained), frozen]

    def obstacle(self) -> str | None:
        modes = True, True, False
        alone = [self.run([row], modes, self.inputs) for row in (0, 1)]
        try:
            packed = self.run([0, 1], modes, self.inputs)
        except Exception as error:
            return (
                "torch.func.vmap cannot run it: " + str(error).split(". ")[0].splitlines()[0][:120]
            )
        each = [torch.cat(pair) for pair in zip(*alone, strict=True)]
        return "under torch.func.vmap it gives other numbers" if _differ(packed, each) else None

    def kept(self) -> tuple[int, int]:
        sizes: list[int] = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(tensor.numel() * (not tensor.is_leaf and tensor._base is not trained))
            return tensor

        trained = self._trained[:1].clone().requires_grad_()
        network = OwnNetwork(*self._arguments)
        weights = network.layout.unpack(trained) | network.frozen.unpack(self._frozen[:1].clone())
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(weights, self.inputs, Call(reference, 1, training=True))
        length = self.inputs.shape[1]
        return len(sizes), max(sum(sizes) // (_BATCH * length), network.activations(length) // 4)
