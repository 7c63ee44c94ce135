"""The tables of one or more stores, each computed when it is first asked for."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import polars as pl

from explorer.analysis import measures, points, probes, scaling
from explorer.analysis.settings import (
    COSMETIC,
    LABELS,
    NAMES,
    Settings,
    latest_revisions,
    with_labels,
)
from explorer.analysis.sql import filter_rows
from explorer.errors import InputError, suggest
from explorer.space.trial import digest
from explorer.store import Manifest, Store

_IDS = ("curve_id", "landscape_id")
_COUNTS = ("completed", "diverged", "failed")


class Tables:
    """The tables that docs/querying.md describes.

    Args:
        stores: where the trials are. A trial that is in several counts once.
        sweep: keep only the trials of this manifest's grid.
        where: keep only the trials that meet this SQL condition.
        target: the loss that counts as learned, in place of each task's own.
        against: the numeric option that landscapes run along, in memory's place.
        all_revisions: keep trials of components that have since been revised.
    """

    def __init__(
        self,
        stores: Sequence[Store],
        *,
        sweep: Manifest | None = None,
        where: str | None = None,
        target: float | None = None,
        against: str | None = None,
        all_revisions: bool = False,
    ) -> None:
        if target is not None and not math.isfinite(target):
            raise InputError(f"--target is {target}. Give the loss that counts as learned.")
        self.stores, self._against, self.target, self.where = stores, against, target, where
        self._sweep, self._all_revisions = sweep, all_revisions

    def builders(self) -> dict[str, Callable[[], pl.LazyFrame]]:
        return {
            "trials": lambda: self.trials,
            "history": lambda: self.history,
            "points": lambda: self.points.lazy(),
            "sensitivity": lambda: self.sensitivity.lazy(),
            "scaling": lambda: self.scaling.lazy(),
            "probes": lambda: self.probes,
            "probe_curves": lambda: self.probe_curves.lazy(),
        }

    @cached_property
    def axis(self) -> str:
        """What landscapes run along. Where no task has a memory, that is depth."""
        if self._against is not None:
            return self._against
        keys = self._settings.keys()
        has_depth_only = "architecture_layers" in keys.columns and not keys["memory"].count()
        return "architecture_layers" if has_depth_only else "memory"

    @cached_property
    def manifests(self) -> list[Manifest]:
        """The sweeps that planned these trials, oldest first."""
        if self._sweep:
            return [self._sweep]
        found = (manifest for store in self.stores for manifest in store.manifests)
        ordered = sorted(found, key=lambda manifest: manifest.written_at)
        return list({manifest.sweep_id: manifest for manifest in ordered}.values())

    @cached_property
    def trials(self) -> pl.LazyFrame:
        described = self._curves.drop(*NAMES, "memory")
        rows = self._rows.drop("landscape_id", "options", "resolved", "format").join(
            described.lazy(), on="curve_id", maintain_order="left"
        )
        if self.target is not None:
            rows = self._with_target(rows, self.target)
        if self.where is not None:
            rows = filter_rows(rows, self.where).lazy()
        return rows.select("trial_id", *_IDS, pl.exclude("trial_id", *_IDS))

    @cached_property
    def provenance(self) -> pl.DataFrame:
        """How many trials ran with each set of versions on each device, and when."""
        time = pl.col("written_at")
        groups = self.trials.group_by("versions", "device")
        return (
            groups.agg(trials=pl.len(), first=time.min(), last=time.max()).sort("first").collect()
        )

    @cached_property
    def history(self) -> pl.LazyFrame:
        return self._history_of(self.trials).drop("written_at", "format")

    @cached_property
    def points(self) -> pl.DataFrame:
        """One row for each lr of each curve."""
        basin = self.sensitivity.select("curve_id", "basin_low", "basin_high")
        inside = pl.col("lr").is_between("basin_low", "basin_high") & pl.col("loss").is_not_null()
        values = (
            self._points.join(basin, on="curve_id", maintain_order="left")
            .with_columns(in_basin=inside.fill_null(False))
            .drop("basin_low", "basin_high", "parameters", "seeds")
        )
        return self._keyed(self._curves, values, "curve_id")

    @cached_property
    def sensitivity(self) -> pl.DataFrame:
        """One row for each curve."""
        by_lr = self._points.lazy()
        totals = by_lr.group_by("curve_id").agg(
            pl.col("initial_loss", "baseline_loss", "target_loss", "parameters", "seeds").first(),
            pl.len().cast(pl.Int64).alias("lrs"),
            pl.col(*_COUNTS).sum(),
        )
        values = measures.measures(by_lr).join(totals, on="curve_id", how="right")
        return self._keyed(self._curves, values.collect(), "curve_id")

    @cached_property
    def scaling(self) -> pl.DataFrame:
        """One row for each landscape."""
        by_lr = self._points.join(self._keys.select(_IDS), on="curve_id")
        curves = self.sensitivity.lazy()
        if self.axis != "memory":
            curves = curves.with_columns(pl.col(self.axis).cast(pl.Float64))
        values = scaling.scaling(curves, by_lr.lazy(), self.axis).collect()
        keys = self._described(resolved=False).drop("curve_id", self.axis)
        return self._keyed(keys.unique("landscape_id", maintain_order=True), values, "landscape_id")

    @cached_property
    def probes(self) -> pl.LazyFrame:
        """One row for each value that a probe measured on a trial."""
        rows = probes.current(pl.concat([store.scan("probes") for store in self.stores]))
        trials = self.trials.select("trial_id", "curve_id", "lr", "seed", "status")
        return rows.join(trials, on="trial_id").join(self._curves.lazy(), on="curve_id")

    @cached_property
    def probe_curves(self) -> pl.DataFrame:
        """Those values for each curve: medians over seeds, at the lr with the lowest loss."""
        medians = probes.at_lowest_loss(self.probes, self._points.lazy()).collect()
        edges = self.sensitivity.select("curve_id", "edge_lr")
        return self._keyed(
            self._curves, medians.join(edges, on="curve_id", maintain_order="left"), "curve_id"
        )

    @cached_property
    def _rows(self) -> pl.LazyFrame:
        rows = pl.concat([store.trials() for store in self.stores])
        if len(self.stores) > 1:
            rows = rows.sort(pl.col("status") == "failed", maintain_order=True)
            rows = rows.unique("trial_id", keep="first", maintain_order=True)
        return rows.filter(self._sweep.covers()) if self._sweep else rows

    @cached_property
    def _settings(self) -> Settings:
        curves = pl.concat([store.curves() for store in self.stores]).unique("curve_id")
        if self._sweep:
            curves = curves.filter(pl.col("curve_id").is_in(self._sweep.curve_ids))
        return Settings(curves.sort("curve_id"))

    @cached_property
    def _keys(self) -> pl.DataFrame:
        """One row for each curve, in the order that every table follows."""
        keys = self._settings.keys()
        if not self._all_revisions:
            keys = latest_revisions(keys)
        if self.axis != "memory":
            self._check_axis(keys)
        keys = with_labels(keys, self.manifests, self.axis)
        if self.axis != "memory":
            others = keys.drop(*_IDS, *LABELS, self.axis, *COSMETIC - set(LABELS), strict=False)
            ids = [digest(row) for row in others.iter_rows()]
            keys = keys.with_columns(pl.Series("landscape_id", ids, pl.String))
        return keys.sort(pl.exclude(*_IDS, *LABELS, "memory", self.axis), "memory", self.axis)

    @cached_property
    def _curves(self) -> pl.DataFrame:
        return self._described(resolved=True)

    def _described(self, resolved: bool) -> pl.DataFrame:
        names = self._keys.select(*_IDS, *NAMES, "memory", *LABELS)
        return names.join(self._settings.typed(resolved), on="curve_id", maintain_order="left")

    @cached_property
    def _points(self) -> pl.DataFrame:
        losses = "loss", "accuracy", "initial_loss", "baseline_loss", "target_loss"
        needed = self.trials.select(
            "curve_id", "lr", "seed", "status", "role", "parameters", *losses
        )
        trials = needed.collect().lazy()
        return measures.with_excess(points.points(trials), points.references(trials)).collect()

    def _keyed(self, keys: pl.DataFrame, values: pl.DataFrame, on: str) -> pl.DataFrame:
        """Put the names first and the long list of options last."""
        joined = keys.join(values, on=on, maintain_order="left_right")
        leading = [name for name in (*_IDS, *NAMES, "memory") if name in keys.columns]
        return joined.select(
            list(dict.fromkeys([*leading, *values.columns, *LABELS, *keys.columns]))
        )

    def _check_axis(self, keys: pl.DataFrame) -> None:
        numeric = [
            name
            for name, dtype in keys.schema.items()
            if dtype.is_numeric() and not name.endswith("_revision") and keys[name].count()
        ]
        if self.axis not in numeric:
            raise InputError(
                f"--against needs an option that is set to numbers, and {self.axis!r} "
                f"is not one. {suggest(self.axis, numeric)}"
            )

    def _history_of(self, trials: pl.LazyFrame) -> pl.LazyFrame:
        """The rows that were written with these very trials, and not with a repeat of one."""
        written = ["trial_id", "written_at"]
        rows = pl.concat([store.scan("history") for store in self.stores])
        rows = rows.join(trials.select(written), on=written, how="semi", maintain_order="left")
        # One store may be a copy of another, or in the middle of being compacted.
        return rows.unique(["trial_id", "step"], maintain_order=True)

    def _with_target(self, trials: pl.LazyFrame, target: float) -> pl.LazyFrame:
        reached = (
            self._history_of(trials)
            .filter(pl.col("loss") <= target)
            .group_by("trial_id")
            .agg(reached=pl.col("step").min())
        )
        return (
            trials.join(reached, on="trial_id", how="left", maintain_order="left")
            .with_columns(target_loss=pl.lit(target, pl.Float64), steps_to_target="reached")
            .drop("reached")
        )
