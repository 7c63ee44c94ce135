"""A card's kernels and graphs are trusted only once they have matched the reference on it."""

from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from explorer.catalog import Architecture, Optimizer, Training
from explorer.catalog.optimizers import Sgd
from explorer.catalog.tasks import TeacherStudent
from explorer.kernels import kernels_for
from explorer.space import Curve, Trial
from explorer.training.graph import ReplayedStep
from explorer.training.pack import Pack

# Far above float32's rounding over four steps, and far below any real mistake.
TOLERANCE = 1e-2


@lru_cache(maxsize=1024)
def fault_in_fast_path(
    architecture: Architecture, optimizer: type[Optimizer], device: torch.device
) -> str | None:
    """Train a tiny pack of this architecture both ways. Return what went wrong, if anything."""
    task, training = TeacherStudent(length=13), Training(steps=4, batch_size=5)
    # Adam would blow a rounding error in a tiny gradient up to a whole step, so kernels are
    # compared under SGD. The real optimizer is compared with and without the graph.
    plain = Curve(task, 4, architecture, Sgd(clip=1.0), training)
    real = replace(plain, optimizer=optimizer())
    try:
        if _differ(_train(plain, device, "auto"), _train(plain, device, "reference")):
            return "its kernels disagree with the reference"
        if _differ(_train(real, device, "auto", replayed=True), _train(real, device, "auto")):
            return "its graph disagrees with the step that it recorded"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _train(
    curve: Curve, device: torch.device, kernels: str, replayed: bool = False
) -> list[Tensor]:
    """Return the losses, how far the weights moved, and the held-out losses."""
    trials = [Trial(curve, lr=0.01, seed=0), Trial(curve, lr=0.003, seed=1)]
    pack = Pack(trials, {}, kernels_for(device, kernels), device)
    start, step = pack.parameters.clone(), ReplayedStep(pack.step) if replayed else pack.step
    figures = torch.stack([step(batch) for batch in pack.feed.block(0)])
    return [figures[..., 0], pack.parameters - start, pack.evaluate()[:, 0]]


def _differ(actual: list[Tensor], expected: list[Tensor]) -> bool:
    # An architecture may overflow from the start; then both sides must.
    pairs = (
        (a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0))
        for a, b in zip(actual, expected, strict=True)
    )
    return any(bool((a - b).double().norm() > TOLERANCE * b.double().norm()) for a, b in pairs)
