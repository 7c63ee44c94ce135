"""Trials that are wanted, grouped by the shape that lets them share a pack. None is built early."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from explorer.space import Curve, ProbeRequest, Trial


@dataclass(eq=False)
class Order:
    """Some of one curve's lrs × seeds."""

    curve: Curve
    lrs: Sequence[float]
    seeds: Sequence[int]
    request: ProbeRequest
    # Stored (lr, seed) structs: the ones to skip or, if only probes are wanted, to run.
    listed: pl.Series | None = None
    # The round of refinement that asks for them.
    round: int | None = None

    @property
    def size(self) -> int:
        listed = 0 if self.listed is None else len(self.listed)
        return listed if self.request.stored else len(self.lrs) * len(self.seeds) - listed

    def trials_of(self, seed: int) -> Iterator[Trial]:
        for lr in self.lrs:
            if ((lr, seed) in self._pairs) == self.request.stored:
                yield Trial(self.curve, lr, seed, self.request, self.round)

    @cached_property
    def _pairs(self) -> set[tuple[float, int]]:
        return set() if self.listed is None else set(self.listed.struct.unnest().iter_rows())


@dataclass
class Shape:
    """Orders whose curves differ only in their optimizer's numbers."""

    orders: list[Order] = field(default_factory=list)

    @property
    def curve(self) -> Curve:
        return self.orders[0].curve

    @property
    def request(self) -> ProbeRequest:
        return self.orders[0].request

    @property
    def size(self) -> int:
        return sum(order.size for order in self.orders)

    def trials(self) -> Iterator[Trial]:
        """Seed by seed, because trials of one seed share their data."""
        alike = defaultdict(list)
        for order in self.orders:
            alike[order.seeds].append(order)
        for seeds, orders in alike.items():
            for seed in seeds:
                for order in orders:
                    yield from order.trials_of(seed)


def shape_key(curve: Curve, request: ProbeRequest) -> Hashable:
    return (
        curve.task,
        curve.memory,
        curve.architecture,
        curve.optimizer.rule,
        curve.training,
        request,
    )


def shapes_of(orders: Sequence[Order]) -> list[Shape]:
    shapes: dict[Hashable, Shape] = defaultdict(Shape)
    for order in orders:
        shapes[shape_key(order.curve, order.request)].orders.append(order)
    return list(shapes.values())
