"""Which trials of some stores are looked at, each with the keys and labels of its curve."""

import json
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self, TypeVar

import polars as pl

from explorer.analysis.trials.copies import IS_FIRST, NEW_TARGET, RETARGETING
from explorer.analysis.trials.keys import IDS, CurveKeys
from explorer.analysis.trials.labels import LABELS
from explorer.analysis.trials.settings import (
    NAMES,
    Settings,
    typed_column,
)
from explorer.analysis.trials.sql import filter_rows
from explorer.errors import InputError
from explorer.store import Manifest, Store

_ALL = pl.lit(True)
Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


class Selection(CurveKeys):
    """The trials that the tables are computed from.

    Args:
        stores: where the trials are. A trial that is in several stores counts once.
        sweep: keep only the trials of this manifest.
        where: keep only the trials that meet this SQL condition.
        target: the loss that counts as learned, in place of each task's own.
        against: the numeric option to use as the axis of each landscape, instead of memory.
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
        super().__init__(stores, sweep, against, all_revisions)
        self._given, self.target, self.where = stores, target, where

    def along(self, axis: str) -> Self:
        """The same trials, with this option as the axis."""
        return type(self)(
            self._given,
            sweep=self._sweep,
            where=self.where,
            target=self.target,
            against=axis,
            all_revisions=self.all_revisions,
        )

    @cached_property
    def trials(self) -> pl.LazyFrame:
        """The trials that count: one for each lr and seed of a curve."""
        return self.all_trials.filter(~pl.col("is_copy")).drop("is_copy")

    @cached_property
    def all_trials(self) -> pl.LazyFrame:
        """Every trial. A copy is listed only under the target that it was written with."""
        return self._marked.filter(~(pl.col("is_copy") & pl.col("_retargeted"))).drop("_retargeted")

    @cached_property
    def _marked(self) -> pl.LazyFrame:
        """Every trial under each of its targets, with the flags `is_copy` and `_retargeted`."""
        rows = self.with_metrics(self._described_rows())
        if any(manifest.kind == "import" for manifest in self.manifests):
            rows = self._with_settings(rows)
        if self.target is not None:
            rows = self._with_steps_to_target(rows.with_columns(target_loss=float(self.target)))
        if self.where is not None:
            rows = filter_rows(rows, self.where).lazy()
        if self._views.is_plain:
            rows = rows.with_columns(is_copy=False, _retargeted=False)
        else:
            rows = _with_copies_marked(rows)
        return rows.select("trial_id", *IDS, pl.exclude("trial_id", *IDS))

    @cached_property
    def metric_names(self) -> list[str]:
        """The further metrics that scripts have reported."""
        texts = self._rows.select(pl.col("further_metrics").drop_nulls().unique()).collect()[
            "further_metrics"
        ]
        return sorted({name for text in texts for name in json.loads(text)})

    def with_metrics(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Unpack the JSON in `further_metrics` into a column `metric_NAME` for each."""
        decoded = pl.col("further_metrics").str.json_decode(
            pl.Struct(dict.fromkeys(self.metric_names, pl.Float64))
        )
        if self.metric_names:
            rows = rows.with_columns(further_metrics=decoded).with_columns(
                pl.col("further_metrics").struct.field(name).alias(f"metric_{name}")
                for name in self.metric_names
            )
        return rows.drop("further_metrics")

    def history_of(self, trials: pl.LazyFrame, steps: list[int] | None = None) -> pl.LazyFrame:
        """The history of these trials, without that of any other run of the same trial."""
        written = ["trial_id", "written_at"]
        rows = pl.concat([store.scan("history") for store in self.stores])
        rows = rows if steps is None else rows.filter(pl.col("step").is_in(steps))
        rows = rows.join(trials.select(written), on=written, how="semi", maintain_order="left")
        # One store may be a copy of another, or in the middle of being compacted.
        return rows.unique(["trial_id", "step"], maintain_order=True)

    def is_declared(self) -> pl.Expr:
        """Whether a trial's lr is in a search space's grid, even if refinement trained it first."""
        if self.sweep:
            return self.sweep.in_grid() | (pl.col("role") == "tune")
        named = ~pl.col("role").is_in(["refine", "seeds"])
        if not any(manifest.refine or manifest.more_seeds for manifest in self.manifests):
            return named
        return pl.any_horizontal(named, *(manifest.in_grid() for manifest in self.manifests))

    @cached_property
    def _rows(self) -> pl.LazyFrame:
        rows = pl.concat([store.trials() for store in self.stores])
        if len(self.stores) > 1:
            rows = rows.sort(pl.col("status") == "failed", maintain_order=True)
            rows = rows.unique("trial_id", keep="first", maintain_order=True)
        return rows

    def _described_rows(self) -> pl.LazyFrame:
        """Each trial under the ids and the target of its shown curve, with its own options."""
        rows = self._rows.drop("landscape_id", "options", "resolved", "format")
        described = self.curves.drop(*NAMES, "memory", *self._matched_sizes.columns[1:])
        covered = self.sweep.covers() if self.sweep else _ALL
        if self._views.is_plain:
            rows = rows.filter(covered).join(described.lazy(), on="curve_id", maintain_order="left")
            return with_imported_state_size(rows)
        members = self._views.members.join(described, on="curve_id", how="semi")
        members = (
            members.select("stored_id", "study_id", "counts", *RETARGETING)
            .hstack(self._with_bins(Settings(members).typed(resolved=True)))
            .join(described.select(*IDS, *LABELS), on="curve_id")
        )
        order = dict.fromkeys([*rows.collect_schema(), *described.columns])
        rows = (
            rows.rename({"curve_id": "stored_id"})
            .drop("study_id")
            .join(members.lazy(), on="stored_id", maintain_order="left_right")
            .filter(covered)
            .with_columns(NEW_TARGET, _retargeted=pl.col("target_share").is_not_null())
        )
        if members["target_share"].count():
            # A trial is shown under another target only if a sweep with that target includes it.
            asked = (
                manifest.in_rounds()
                | (manifest.covers() & pl.col("curve_id").is_in(manifest.curve_ids))
                for manifest in self.manifests
            )
            rows = rows.filter(pl.any_horizontal(~pl.col("_retargeted"), *asked))
            rows = self._with_steps_to_target(rows, pl.col("_retargeted"))
        return with_imported_state_size(rows).select(*order, "counts", "_retargeted")

    def _with_settings(self, trials: pl.LazyFrame) -> pl.LazyFrame:
        """Unpack the JSON in `setting` into one column for each of an import's --best-over."""
        texts = self._rows.select(pl.col("setting").drop_nulls().unique()).collect()["setting"]
        settings = [json.loads(text) for text in texts]
        names = sorted({name for setting in settings for name in setting})
        columns = [
            typed_column(name, [setting.get(name) for setting in settings]) for name in names
        ]
        # One import's --best-over column may be another's --by.
        shared = [name for name in names if name in self.curves or name == "state_size"]
        joined = trials.join(
            pl.LazyFrame([texts, *columns]), on="setting", how="left", maintain_order="left"
        )
        return joined.with_columns(pl.coalesce(name, f"{name}_right") for name in shared).drop(
            f"{name}_right" for name in shared
        )

    def _with_steps_to_target(self, trials: pl.LazyFrame, chosen: pl.Expr = _ALL) -> pl.LazyFrame:
        """Recompute `steps_to_target` from the history, for trials whose target has changed."""
        keys, changed = ["trial_id", "curve_id"], trials.filter(chosen)
        reached = (
            self.history_of(changed)
            .join(changed.select(*keys, "target_loss"), on="trial_id")
            .filter(pl.col("loss") <= pl.col("target_loss"))
            .group_by(keys)
            .agg(reached=pl.col("step").min())
        )
        steps = pl.when(chosen).then("reached").otherwise("steps_to_target")
        joined = trials.join(reached, on=keys, how="left", maintain_order="left")
        return joined.with_columns(steps_to_target=steps).drop("reached")


def with_imported_state_size(joined: Frame) -> Frame:
    """An import's column `state_size` keeps its name, so after a join it is merged with ours."""
    if "state_size_right" not in joined.collect_schema():
        return joined
    return joined.with_columns(pl.coalesce("state_size", "state_size_right")).drop(
        "state_size_right"
    )


def _with_copies_marked(rows: pl.LazyFrame) -> pl.LazyFrame:
    """At each lr and seed of a curve, the first result counts and the others get `is_copy`."""
    counts = pl.col("counts")
    return (
        rows.with_row_index("_row")
        .sort(~counts, pl.col("status") == "failed", "_retargeted", "written_at", "trial_id")
        .with_columns(is_copy=~(counts & IS_FIRST))
        .sort("_row")
        .drop("_row", "counts")
    )
