"""The trials that a store lacks, grouped by the shape that lets them share a pack."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from explorer.space import Curve, SearchSpace, Trial
from explorer.store import Manifest, Store


@dataclass
class Shape:
    """Curves that differ only in their optimizer's numbers. Trials are built only when needed."""

    space: SearchSpace
    curves: list[Curve] = field(default_factory=list)
    stored: dict[str, pl.Series] = field(default_factory=dict)
    missing: int = 0

    @property
    def trials_per_seed(self) -> int:
        return -(-self.missing // len(self.space.seeds))

    def trials(self) -> Iterator[Trial]:
        """Seed by seed, because trials of one seed share their data."""
        stored = {key: set(rows.struct.unnest().iter_rows()) for key, rows in self.stored.items()}
        for seed in self.space.seeds:
            for curve in self.curves:
                done = stored.get(curve.id, ())
                yield from (
                    Trial(curve, lr, seed) for lr in self.space.lrs if (lr, seed) not in done
                )


def missing_shapes(space: SearchSpace, manifest: Manifest, store: Store) -> list[Shape]:
    """A trial that failed counts as missing, so the next run tries it again."""
    whole = len(space.lrs) * len(space.seeds)
    done = (
        store.trials()
        .filter(manifest.covers() & (pl.col("status") != "failed"))
        .group_by("curve_id")
        .agg(rows=pl.struct("lr", "seed"))
        .collect()
    )
    is_whole = pl.col("rows").list.len() == whole
    finished = set(done.filter(is_whole)["curve_id"])
    begun = dict(zip(*done.filter(~is_whole), strict=True))
    shapes: dict[object, Shape] = {}
    for curve in space.curves():
        if curve.id in finished:
            continue
        key = curve.task, curve.memory, curve.architecture, curve.optimizer.name, curve.training
        shape = shapes.setdefault(key, Shape(space))
        shape.curves.append(curve)
        shape.missing += whole
        if curve.id in begun:
            shape.stored[curve.id] = begun[curve.id]
            shape.missing -= len(begun[curve.id])
    return list(shapes.values())
