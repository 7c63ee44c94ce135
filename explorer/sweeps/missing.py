"""The work that a store lacks, grouped by the shape that lets trials share a pack."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from explorer.catalog import PROBES
from explorer.space import Curve, Errand, SearchSpace, Trial
from explorer.store import Manifest, Store


@dataclass
class Shape:
    """Curves that differ only in their optimizer's numbers. Trials are built only when needed."""

    space: SearchSpace
    errand: Errand
    curves: list[Curve] = field(default_factory=list)
    # Stored (lr, seed) pairs by curve: the ones to skip or, if only probes are wanted, to run.
    listed: dict[str, pl.Series] = field(default_factory=dict)
    missing: int = 0

    @property
    def trials_per_seed(self) -> int:
        return -(-self.missing // len(self.space.seeds))

    def add(self, curve: Curve, listed: pl.Series | None, missing: int) -> None:
        self.curves.append(curve)
        self.missing += missing
        if listed is not None:
            self.listed[curve.id] = listed

    def trials(self) -> Iterator[Trial]:
        """Seed by seed, because trials of one seed share their data."""
        listed = {key: set(rows.struct.unnest().iter_rows()) for key, rows in self.listed.items()}
        for seed in self.space.seeds:
            for curve in self.curves:
                pairs = listed.get(curve.id, ())
                for lr in self.space.lrs:
                    if ((lr, seed) in pairs) == self.errand.stored:
                        yield Trial(curve, lr, seed, self.errand)


def missing_shapes(space: SearchSpace, manifest: Manifest, store: Store) -> list[Shape]:
    """A trial that failed counts as missing, so the next run tries it again."""
    whole = len(space.lrs) * len(space.seeds)
    results = store.trials().filter(manifest.covers() & (pl.col("status") != "failed"))
    done = results.group_by("curve_id").agg(rows=pl.struct("lr", "seed")).collect()
    is_whole = pl.col("rows").list.len() == whole
    finished = set(done.filter(is_whole)["curve_id"])
    begun = dict(zip(*done.filter(~is_whole), strict=True))
    unprobed = _unprobed(results, space, store) if space.probes else {}
    shapes: dict[object, Shape] = {}

    def shape_of(curve: Curve, errand: Errand) -> Shape:
        key = curve.task, curve.memory, curve.architecture, curve.optimizer.name, curve.training
        return shapes.setdefault((key, errand), Shape(space, errand))

    for curve in space.curves():
        if curve.id not in finished:
            rows = begun.get(curve.id)
            missing = whole - (0 if rows is None else len(rows))
            shape_of(curve, Errand(space.probes)).add(curve, rows, missing)
        for errand, rows in unprobed.get(curve.id, ()):
            shape_of(curve, errand).add(curve, rows, len(rows))
    return list(shapes.values())


def _unprobed(
    results: pl.LazyFrame, space: SearchSpace, store: Store
) -> dict[str, list[tuple[Errand, pl.Series]]]:
    """The stored trials that lack a probe, by curve. One that diverged has no end to measure."""
    wanted = pl.LazyFrame(
        [
            (index, name, PROBES[name].revision, stage == "end")
            for index, (name, stage) in enumerate(space.probes)
        ],
        {"index": pl.Int64, "probe": pl.String, "revision": pl.Int32, "at_end": pl.Boolean},
        orient="row",
    )
    measured = store.scan("probes").select(
        "trial_id", "probe", "revision", at_end=pl.col("step") > 0
    )
    lacking = (
        results.select("trial_id", "curve_id", "lr", "seed", "status")
        .join(wanted, how="cross")
        .filter((pl.col("status") == "completed") | ~pl.col("at_end"))
        .join(measured.unique(), on=["trial_id", "probe", "revision", "at_end"], how="anti")
        .group_by("curve_id", "lr", "seed")
        .agg(pl.col("index").sort())
        .group_by("curve_id", "index")
        .agg(rows=pl.struct("lr", "seed"))
        .collect()
    )
    found = defaultdict(list)
    for curve_id, indices, rows in zip(*lacking, strict=True):
        found[curve_id].append((Errand(tuple(space.probes[i] for i in indices), stored=True), rows))
    return found
