"""Train a pack whatever happens: split it if it is too large, and blame only what failed."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import torch

from explorer.own.tracebacks import own_line
from explorer.space import Trial
from explorer.training.cost import estimate_cost, free_bytes
from explorer.training.loop import train_pack
from explorer.training.own_models import separately
from explorer.training.record import Record

Item = TypeVar("Item")
Outcome = tuple[Sequence[Trial], Record | str]


def train_or_explain(
    trials: Sequence[Trial], files: Mapping[str, bytes], device: str, kernels: str
) -> Iterator[Outcome]:
    """Yield each part of the pack with its record, or with the error that stopped it."""
    try:
        if len(parts := separately(trials, files)) == 1:
            _check_fit(trials, files, device)
            outcome: Record | str = train_pack(trials, files, device, kernels)
    except Exception as error:
        outcome = f"{type(error).__name__}: {error}{own_line(error)}"
        parts = halves(trials) if _is_out_of_memory(error) else by_curve(trials)
    if len(parts) < 2:
        yield trials, outcome
        return
    gc.collect()  # the failed attempt's tensors are held by its traceback's cycles
    for part in parts:
        yield from train_or_explain(part, files, device, kernels)


def halves(items: Sequence[Item]) -> list[Sequence[Item]]:
    middle = len(items) // 2
    return [part for part in (items[:middle], items[middle:]) if part]


def _check_fit(trials: Sequence[Trial], files: Mapping[str, bytes], device: str) -> None:
    """A GPU refuses what it cannot hold. Linux grants it, and then kills the process."""
    if device != "cpu":
        return
    seeds = len({trial.seed for trial in trials})
    needed, free = (
        estimate_cost(trials[0].curve, files).bytes(len(trials), seeds),
        free_bytes(device),
    )
    if needed > free:
        raise MemoryError(
            f"One trial needs about {needed / 1e9:,.0f} GB, more than its worker has free. "
            "Lower memory, hidden or batch_size."
        )


def _is_out_of_memory(error: Exception) -> bool:
    # Torch's CPU allocator raises a plain RuntimeError.
    refused = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return refused or isinstance(error, MemoryError | torch.OutOfMemoryError)


def by_curve(trials: Sequence[Trial]) -> list[Sequence[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.curve.id, []).append(trial)
    return list(groups.values())
