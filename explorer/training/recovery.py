"""Splitting a pack that cannot run whole, so that only the trials at fault are marked failed."""

import gc
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

from explorer.custom.code.tracebacks import hint_on, user_line
from explorer.errors import NotPackable
from explorer.space import Curve, Trial
from explorer.training.cost import estimate_cost, free_bytes
from explorer.training.device import is_out_of_memory, require_working
from explorer.training.loop import train_pack
from explorer.training.record import Record

Item = TypeVar("Item")
Outcome = tuple[Sequence[Trial], Record | str]


def train_with_recovery(
    trials: Sequence[Trial], files: Mapping[str, bytes], device: str, kernels: str
) -> Iterator[Outcome]:
    """Yield each part of the pack with its record, or with the error that stopped it.

    `PathFailed` is left to the dispatcher, since a safer path needs other packs and time limits.
    """
    parts, notes, too_many = [trials], [], None
    try:
        _check_fit(trials, files, device, kernels)
        outcome: Record | str = train_pack(trials, files, device, kernels, False)
    except NotPackable as error:
        if len(parts := grouped(trials, lambda trial: trial.seed)) == 1:
            parts, notes = [[trial] for trial in trials], [not_packed(trials[0].curve, str(error))]
        outcome = f"NotPackable: {error}"
    except Exception as error:
        outcome = f"{type(error).__name__}: {error}{user_line(error)}{hint_on(error)}"
        require_working(device, error)
        parts = by_curve(trials)
        if is_out_of_memory(error):
            parts, too_many = halves(trials), len(trials)
    if len(parts) < 2:
        yield trials, outcome
        return
    gc.collect()  # the failed attempt's tensors are held by its traceback's cycles
    outcomes = [
        pair for part in parts for pair in train_with_recovery(part, files, device, kernels)
    ]
    # An error that a trial raises alone too is the module's own, and no obstacle to packing.
    is_packing_to_blame = all(isinstance(outcome, Record) for _, outcome in outcomes)
    for done, outcome in outcomes:
        if isinstance(outcome, Record):
            outcome.notes += notes * is_packing_to_blame
            outcome.too_many = outcome.too_many or too_many
        yield done, outcome


def not_packed(curve: Curve, obstacle: str) -> str:
    return (
        f"{curve.architecture.name} cannot be packed, so its trials run one after another in a "
        f"plain torch loop ({obstacle})."
    )


def halves(items: Sequence[Item]) -> list[Sequence[Item]]:
    middle = len(items) // 2
    return [part for part in (items[:middle], items[middle:]) if part]


def grouped(trials: Sequence[Trial], key: Callable[[Trial], Hashable]) -> list[Sequence[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return list(groups.values())


def by_curve(trials: Sequence[Trial]) -> list[Sequence[Trial]]:
    return grouped(trials, lambda trial: trial.curve.id)


def _check_fit(
    trials: Sequence[Trial], files: Mapping[str, bytes], device: str, kernels: str
) -> None:
    """Check a CPU pack beforehand: Linux would grant too much memory, then kill the process."""
    if device != "cpu":
        return
    cost = estimate_cost(trials[0].curve, files).on(device, kernels)
    needed = cost.bytes(len(trials), len({trial.seed for trial in trials}))
    if needed > free_bytes(device):
        raise MemoryError(
            f"One trial needs about {needed / 1e9:,.0f} GB, more than its worker has free. "
            "Lower memory, hidden or batch_size."
        )
