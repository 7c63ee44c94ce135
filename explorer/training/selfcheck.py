"""A card's kernels and graphs are trusted only once they have matched the reference on it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from explorer.catalog import Training
from explorer.catalog.component import SettingError
from explorer.catalog.optimizers import Sgd
from explorer.catalog.own import Own
from explorer.kernels import kernels_for
from explorer.space import Curve, Trial
from explorer.training.graph import ReplayedStep
from explorer.training.pack import Pack

# Far above float32's rounding over four steps, and far below any real mistake.
TOLERANCE = 1e-2
_MEMORY = 13
# Above 1 these can make a model chaotic, and then right kernels disagree too.
_GAINS = ("init_scale", "gamma_x", "gamma_h", "gamma_c")

_faults: dict[tuple[Curve, torch.device], str | None] = {}


def fault_in_fast_path(
    curve: Curve, files: Mapping[str, bytes], device: torch.device
) -> str | None:
    """Train a tiny pack of this task and architecture both ways. Return what went wrong, if any."""
    key = _tiny(curve), device
    if key not in _faults:
        _faults[key] = find_fault(key[0], files, device)
    return _faults[key]


def _tiny(curve: Curve) -> Curve:
    """Kernels are compiled for a task's inputs and answers, so the task stays."""
    memory = curve.memory
    if memory is not None and memory > _MEMORY:
        with suppress(SettingError):
            curve.task.check_memory(_MEMORY)
            memory = _MEMORY
    tame = {name: 1.0 for name in _GAINS if name in curve.architecture.option_names()}
    rule = Sgd if isinstance(curve.optimizer, Own) else type(curve.optimizer)
    return Curve(
        curve.task.model_copy(update={"eval_size": 5}),
        memory,
        curve.architecture.model_copy(update=tame),
        rule(clip=1.0, noise=1e-4, weight_decay=0.01),
        Training(steps=4, batch_size=5),
    )


def find_fault(curve: Curve, files: Mapping[str, bytes], device: torch.device) -> str | None:
    def train(curve: Curve, seeds: tuple[int, int], kernels: str, replayed: bool) -> list[Tensor]:
        """Return the losses, how far the weights moved, and the held-out losses."""
        trials = [Trial(curve, lr, seed) for lr, seed in zip((0.01, 0.003), seeds, strict=True)]
        pack = Pack(trials, files, kernels_for(device, kernels), device)
        start, step = pack.parameters.clone(), ReplayedStep(pack.step) if replayed else pack.step
        figures = torch.stack([step(batch) for batch in pack.feed.block(0)])
        return [figures[..., 0], pack.parameters - start, pack.evaluate()[:, 0]]

    # Adam would blow a rounding error in a tiny gradient up to a whole step, so kernels are
    # compared under SGD. The real optimizer is compared with and without the graph.
    plain = replace(curve, optimizer=Sgd(clip=1.0))
    has_graph = not isinstance(curve.task, Own)
    try:
        for seeds in (0, 0), (0, 1):  # the trials of one seed share their inputs
            if _differ(train(plain, seeds, "auto", False), train(plain, seeds, "reference", False)):
                return "its kernels disagree with the reference"
        if _differ(train(curve, seeds, "auto", has_graph), train(curve, seeds, "auto", False)):
            return "its graph disagrees with the step that it recorded"
    except torch.OutOfMemoryError:
        raise  # which says nothing of the kernels
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _differ(actual: list[Tensor], expected: list[Tensor]) -> bool:
    # An architecture may overflow from the start; then both sides must.
    pairs = (
        (a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0))
        for a, b in zip(actual, expected, strict=True)
    )
    return any(bool((a - b).double().norm() > TOLERANCE * b.double().norm()) for a, b in pairs)
