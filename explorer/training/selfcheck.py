"""Checking a GPU's kernels and CUDA graph against the reference, before they train any trial.

The check trains a few steps of a pack that has the real one's trials, width, batch and length.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from explorer.catalog import Training
from explorer.catalog.optimizers import Sgd
from explorer.errors import NotPackable
from explorer.kernels import Kernels
from explorer.space import Curve, Trial
from explorer.training.device import first_line, is_out_of_memory, require_working
from explorer.training.graph import ReplayedStep
from explorer.training.pack import Pack

# The relative error of each result, by its norm, that counts as a fault.
TOLERANCE = 1e-3
# A difference below this share of the whole gradient's norm is rounding. There is more of it where
# a gradient is a sum that cancels, as that of a bias before batch norm, or maybe in a user's layer.
_NEGLIGIBLE, _NEGLIGIBLE_IF_CANCELLING = 1e-6, 3e-5
# Gains above 1 can make a model chaotic, and then even correct kernels disagree.
_GAINS = ("init_scale", "gamma_x", "gamma_h", "gamma_c")
# After one step, trials of one seed have different weights. A graph is first replayed at the
# second step, and at the third it must take new inputs.
_KERNEL_STEPS, _GRAPH_STEPS = 2, 3
_LRS = 0.001, 0.01
# An error is put down to chaos if it is within this many times the change in the reference that
# follows from moving the weights by their last digit.
_NUDGE, _CHAOS_MARGIN = 1 + 2**-22, 30
_SHORTEST_LENGTH = 4


class Checked(NamedTuple):
    """The fastest of `device.PATHS` that passed, and the fault of the one before it, if any."""

    path: str
    fault: str | None = None


# For each shape of pack, the most trials with which it has been checked, and the outcome.
_checked: dict[tuple[Curve, bool, torch.device, str], tuple[int, Checked]] = {}


def checked_path(
    trials: Sequence[Trial], files: Mapping[str, bytes], device: torch.device, path: str
) -> Checked:
    """Check `path` on this pack, unless this process has done so on one that is as large."""
    curve, seeds = _standard(trials[0].curve), [trial.seed for trial in trials]
    # The trials of one seed share their inputs, which the kernels treat as a case of its own.
    key = curve, len(set(seeds)) == 1, device, path
    if len(seeds) > _checked.get(key, (0,))[0]:
        _checked[key] = len(seeds), _check(curve, seeds, files, device, path)
    return _checked[key][1]


def _standard(curve: Curve) -> Curve:
    """Keep all that shapes a tensor, and standardise the rest."""
    batch, held_out = curve.training.batch_size, curve.task.eval_size
    tame = {name: 1.0 for name in _GAINS if name in curve.architecture.option_names()}
    rule = type(curve.optimizer) if curve.optimizer.is_batched else Sgd
    return Curve(
        curve.task.model_copy(update={"eval_size": min(held_out, batch + held_out % batch)}),
        curve.memory,
        curve.architecture.model_copy(update=tame),
        rule(clip=1.0, noise=1e-4, weight_decay=0.01),
        Training(steps=_GRAPH_STEPS, batch_size=batch),
    )


def _check(
    curve: Curve, seeds: list[int], files: Mapping[str, bytes], device: torch.device, path: str
) -> Checked:
    may_cancel = curve.architecture.uses_batch_norm or curve.architecture.needs_preflight
    negligible = _NEGLIGIBLE_IF_CANCELLING if may_cancel else _NEGLIGIBLE

    def trials_of(curve: Curve) -> list[Trial]:
        low, high = _LRS
        return [Trial(curve, high - (high - low) * n / len(seeds), s) for n, s in enumerate(seeds)]

    def train(trials: list[Trial], path: str) -> _Results:
        return _train(Pack(trials, files, Kernels(device, path), device), path == "auto")

    def kernels_differ(curve: Curve) -> bool:
        trials = trials_of(curve)
        # The reference needs far more memory, so it trains only the first trial and the last.
        ends = sorted({0, len(trials) - 1})

        # A user's layer trains in another way alone than in a pack, so there each gets a twin.
        copies = min(len(trials), 2) if curve.architecture.needs_preflight else 1

        def on_reference(curve: Curve) -> list[Tensor]:
            packs = ([replace(trials[row], curve=curve)] * copies for row in ends)
            alone = (train(pack, "reference") for pack in packs)
            return [values for results in alone for values in results.of_kernels(0, negligible)]

        packed, smaller = train(trials, "eager"), curve.shortened(_SHORTEST_LENGTH)
        actual = [values for row in ends for values in packed.of_kernels(row, negligible)]
        try:
            if (error := relative_error(actual, expected := on_reference(curve))) <= TOLERANCE:
                return False
            nudged = curve.architecture.model_copy(update={"init_scale": _NUDGE})
            rounding = relative_error(on_reference(replace(curve, architecture=nudged)), expected)
            if error > _CHAOS_MARGIN * rounding:
                return True
            # The model magnifies rounding as much as this, so it is checked on shorter sequences.
        except Exception as failure:
            if (batch := curve.training.batch_size // 2) > 1:
                smaller = replace(curve, training=Training(steps=_KERNEL_STEPS, batch_size=batch))
            if not (smaller and is_out_of_memory(failure)):
                raise
        return smaller is not None and kernels_differ(smaller)

    def graph_differs() -> bool:
        replayed, eager = (train(trials_of(curve), path) for path in ("auto", "eager"))
        return any(differ(replayed.of_graph(row), eager.of_graph(row)) for row in range(len(seeds)))

    # Adam would blow a rounding error in a tiny gradient up to a whole step, so this uses SGD.
    brief = curve.training.with_options({"steps": _KERNEL_STEPS})
    plain = replace(curve, optimizer=Sgd(clip=1.0, momentum=0.9), training=brief)
    disagreement = "its kernels disagree with the reference"
    if fault := _fault(lambda: kernels_differ(plain), disagreement, device):
        return Checked("reference", fault)
    if path == "auto" and (
        fault := _fault(graph_differs, "its graph disagrees with the step that it recorded", device)
    ):
        return Checked("eager", fault)
    return Checked(path)


def _fault(is_wrong: Callable[[], bool], description: str, device: torch.device) -> str | None:
    try:
        return description if is_wrong() else None
    except Exception as error:
        require_working(device, error)
        if isinstance(error, NotPackable) or is_out_of_memory(error):
            raise  # neither is a fault of the kernels, and a smaller pack may do
        return first_line(error)


class _Results(NamedTuple):
    """What a few steps led to. Each tensor is on the host, and has a row for each trial."""

    # The loss and the gradient's norm at each step, (trial, step, 2).
    figures: Tensor
    held_out_loss: Tensor
    # The change in the weights.
    moved: Tensor
    # Under SGD, each weight tensor's sum of gradients. A user's torch module has none.
    momenta: list[Tensor]

    def of_kernels(self, row: int, negligible: float) -> list[Tensor]:
        """Each tensor is compared apart, as Mamba's scan starts too small to show in the whole."""
        gradients = self.momenta or [self.moved]
        whole = torch.cat([gradient[row] for gradient in gradients]).norm()
        # With this floor among its entries, a gradient of mere rounding errors is no disagreement.
        floor = (negligible / TOLERANCE * whole)[None]
        floored = [torch.cat([gradient[row], floor]) for gradient in gradients]
        return [*self.figures[row].unbind(1), self.held_out_loss[row], *floored]

    def of_graph(self, row: int) -> list[Tensor]:
        return [*self.figures[row].unbind(1), self.held_out_loss[row], self.moved[row]]


def _train(pack: Pack, replayed: bool) -> _Results:
    start, network = pack.learner.parameters.clone(), pack.network
    step = ReplayedStep(pack.step) if replayed else pack.step
    figures = torch.stack([step(batch) for batch in pack.feed.block(0)], 1)
    momenta = None if network.holds_weights else pack.learner.optimizer.state.get("velocity")
    return _Results(
        figures.cpu(),
        pack.evaluate()[:, 0].cpu(),
        (pack.learner.parameters - start).cpu(),
        [] if momenta is None else list(momenta.cpu().split(network.layout.sizes, 1)),
    )


def differ(actual: list[Tensor], expected: list[Tensor], tolerance: float = TOLERANCE) -> bool:
    return relative_error(actual, expected) > tolerance


def relative_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    """The largest ‖a − e‖/‖e‖. A model may overflow from the start, and then both sides must."""
    pairs = (
        [values.detach().double().nan_to_num(0, 0, 0) for values in pair]
        for pair in zip(actual, expected, strict=True)
    )
    return max((((a - e).norm() / e.norm()).nan_to_num(0).item() for a, e in pairs), default=0.0)
