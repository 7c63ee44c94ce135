"""Pending trials, grouped by pack shape. Trials are created lazily, to save memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from explorer.space import Curve, ProbeRequest, Trial


@dataclass(eq=False)
class PendingTrials:
    """The trials of one curve that are still to run: a subset of `lrs` × `seeds`."""

    curve: Curve
    lrs: Sequence[float]
    seeds: Sequence[int]
    probe_request: ProbeRequest
    # Stored (lr, seed) pairs. They are skipped or, if only probes are missing, the only ones run.
    listed: pl.Series | None = None
    # As in `Trial`.
    round: int | None = None
    added_by: str = "refine"

    @property
    def size(self) -> int:
        listed = 0 if self.listed is None else len(self.listed)
        return listed if self.probe_request.stored else len(self.lrs) * len(self.seeds) - listed

    def trials_of(self, seed: int) -> Iterator[Trial]:
        for lr in self.lrs:
            if ((lr, seed) in self._pairs) == self.probe_request.stored:
                yield Trial(self.curve, lr, seed, self.probe_request, self.round, self.added_by)

    @cached_property
    def _pairs(self) -> set[tuple[float, int]]:
        return set() if self.listed is None else set(self.listed.struct.unnest().iter_rows())


@dataclass
class PackGroup:
    """Pending trials that can share a pack: their curves differ only in optimizer settings."""

    members: list[PendingTrials] = field(default_factory=list)

    @property
    def curve(self) -> Curve:
        return self.members[0].curve

    @property
    def probe_request(self) -> ProbeRequest:
        return self.members[0].probe_request

    @property
    def size(self) -> int:
        return sum(pending.size for pending in self.members)

    def trials(self) -> Iterator[Trial]:
        """Yield the trials seed by seed, because the trials of one seed share their data."""
        alike = defaultdict(list)
        for pending in self.members:
            alike[pending.seeds].append(pending)
        for seeds, members in alike.items():
            for seed in seeds:
                for pending in members:
                    yield from pending.trials_of(seed)


def pack_key(trials: Trial | PendingTrials | PackGroup) -> Hashable:
    """Trials can share a pack if their keys are equal."""
    curve, probes = trials.curve, trials.probe_request
    model = curve.task, curve.memory, curve.architecture
    return model, curve.optimizer.rule, curve.training, probes


def group_for_packing(members: Sequence[PendingTrials]) -> list[PackGroup]:
    groups: dict[Hashable, PackGroup] = defaultdict(PackGroup)
    for pending in members:
        groups[pack_key(pending)].members.append(pending)
    return list(groups.values())
