"""Which trials of some stores are looked at, and the keys and labels of their curves."""

import json
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self, TypeVar

import polars as pl

from explorer.analysis.trials.copies import IS_FIRST, NEW_TARGET, RETARGETING, Copies
from explorer.analysis.trials.labels import LABELS, with_labels
from explorer.analysis.trials.settings import (
    COSMETIC,
    NAMES,
    Settings,
    latest_revisions,
    typed_column,
)
from explorer.analysis.trials.sizes import ABOUT, Sizes, find_sizes
from explorer.analysis.trials.sql import filter_rows
from explorer.analysis.trials.views import Views
from explorer.errors import InputError, suggest
from explorer.space.trial import digest
from explorer.store import Manifest, Store
from explorer.store.apart import kept_apart

IDS = ("curve_id", "landscape_id")
_ALL = pl.lit(True)
Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


class Selection:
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
        self.stores, self.against, self.target, self.where = (
            kept_apart(stores),
            against,
            target,
            where,
        )
        self._given, self._sweep, self.all_revisions = stores, sweep, all_revisions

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
    def sweep(self) -> Manifest | None:
        return self._sweep and self._views.renamed(self._sweep)

    @cached_property
    def axis(self) -> str:
        """The column that varies within a landscape. With no memory, it is the depth or a size."""
        if self.against is not None:
            return self.against
        keys = self._settings.keys
        if keys["memory"].count():
            return "memory"
        if "architecture_layers" in keys.columns:
            return "architecture_layers"
        sizes = [
            name
            for name in self._sizes.common
            if name in self.numeric and not keys[name].has_nulls()
        ]
        return max(sizes, key=lambda name: keys[name].n_unique(), default="memory")

    @cached_property
    def sizes(self) -> list[str]:
        return self._sizes.swept

    @cached_property
    def _sizes(self) -> Sizes:
        """Two sizes with labels of their own are meant as two methods."""
        given = {
            key: f"{labels.architecture} {labels.optimizer} {labels.training}"
            for manifest in self.manifests
            for key, labels in manifest.labels.items()
            if labels.architecture or labels.optimizer or labels.training
        }
        label = pl.col("landscape_id").replace_strict(given, default=None, return_dtype=pl.String)
        keys = self._current.drop(self._settings.inert)
        return find_sizes(keys.with_columns(_label=label))

    @cached_property
    def place(self) -> list[str]:
        """The columns besides the task in which two curves must agree to be rivals."""
        names = dict.fromkeys(["memory", *self._sizes.places.columns, self.axis])
        return [name for name in names if name != ABOUT + self.axis]

    @cached_property
    def numeric(self) -> list[str]:
        """The options that can be an axis."""
        return [
            name
            for name, dtype in self._current.schema.items()
            if dtype.is_numeric() and not name.endswith("_revision") and self._current[name].count()
        ]

    @cached_property
    def manifests(self) -> list[Manifest]:
        """The sweeps that planned these trials, oldest first."""
        return [self.sweep] if self.sweep else list(map(self._views.renamed, self._manifests))

    def manifests_of(self, curves: pl.DataFrame) -> list[Manifest]:
        """The sweeps that planned any of these curves."""
        ids = set(curves["curve_id"])
        return [manifest for manifest in self.manifests if not ids.isdisjoint(manifest.curve_ids)]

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
    def stored_curves(self) -> pl.DataFrame:
        curves = self._views.curves
        if self.sweep:
            planned = pl.col("curve_id").is_in(self.sweep.curve_ids)
            curves = curves.filter(planned | self.sweep.in_rounds())
        return curves.sort("curve_id")

    @cached_property
    def curves(self) -> pl.DataFrame:
        """One row for each curve, in the order that every table follows."""
        return self.described(resolved=True)

    def described(self, resolved: bool, axes: list[str] | None = None) -> pl.DataFrame:
        """Each curve's ids, labels and options. `resolved` is as in `Settings.typed`.

        Curves that differ only along the `axes` share their labels and their `landscape_id`.
        """
        keys = self._keys if axes in (None, [self.axis]) else self._keys_along(axes or [])
        names = keys.select(*IDS, *NAMES, "memory", *LABELS)
        options = self._with_bins(self._settings.typed(resolved))
        options = options.join(self._matched_sizes, on="curve_id", how="left")
        return names.join(options, on="curve_id", maintain_order="left")

    @cached_property
    def _matched_sizes(self) -> pl.DataFrame:
        matched = (column for column in self._sizes.places if column.name not in self._current)
        return self._current.select("curve_id", *matched)

    def _with_bins(self, curves: pl.DataFrame) -> pl.DataFrame:
        """Add `import_bins` from the manifests, if any is an import's."""
        known = {key: bins for sweep in self._manifests for key, bins in sweep.bins.items()}
        if not known:
            return curves
        bins = pl.col("curve_id").replace_strict(known, default=None, return_dtype=pl.Float64)
        return curves.with_columns(import_bins=pl.when(bins > 0).then(bins))

    @cached_property
    def conventions(self) -> pl.DataFrame:
        """For each curve, `sign` (−1 if higher is better) and `bins` (lr bins per decade).

        If a sweep adds seeds to it, `first_seeds` counts those that every lr has.
        """
        options = {"task_metric_direction": pl.String, "import_bins": pl.Float64}
        known = self.curves.select(
            "curve_id",
            *(
                (pl.col(name) if name in self.curves else pl.lit(None)).cast(dtype).alias(name)
                for name, dtype in options.items()
            ),
        )
        sign = pl.when(pl.col("task_metric_direction") == "maximize").then(-1).otherwise(1)
        rules = {
            key: sweep.more_seeds
            for sweep in self.manifests
            if sweep.more_seeds
            for key in sweep.curve_ids
        }
        rows = [(key, seeds.min) for key, seeds in rules.items()]
        schema = {"curve_id": pl.String, "first_seeds": pl.Int64}
        return known.select("curve_id", sign=sign, bins="import_bins").join(
            pl.DataFrame(rows, schema, orient="row"),
            on="curve_id",
            how="left",
            maintain_order="left",
        )

    @cached_property
    def _manifests(self) -> list[Manifest]:
        if self._sweep:
            return [self._sweep]
        found = (manifest for store in self.stores for manifest in store.manifests)
        ordered = sorted(found, key=lambda manifest: manifest.written_at)
        latest = {manifest.sweep_id: manifest for manifest in ordered}
        return sorted(latest.values(), key=lambda manifest: manifest.written_at)

    @cached_property
    def _views(self) -> Views:
        copies = Copies(pl.concat([store.curves() for store in self.stores]))
        return Views(copies, self._manifests)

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

    @cached_property
    def _settings(self) -> Settings:
        return Settings(self.stored_curves)

    @cached_property
    def _current(self) -> pl.DataFrame:
        keys = self._settings.keys
        return keys if self.all_revisions else latest_revisions(keys)

    @cached_property
    def _keys(self) -> pl.DataFrame:
        if self.axis != "memory" and self.axis not in self.numeric:
            raise InputError(
                f"--against needs an option that is set to numbers, and {self.axis!r} "
                f"is not one. {suggest(self.axis, self.numeric)}"
            )
        return self._keys_along([self.axis])

    def _keys_along(self, axes: list[str]) -> pl.DataFrame:
        followers = {name for name, size in self._sizes.followers.items() if size in axes}
        keys = self._current.drop((self._settings.inert | followers) - set(axes))
        if "training_steps" in axes and "training_warmup" in keys and "training_warmup" not in axes:
            # A warm-up that only follows the steps sets no method apart.
            warmups = pl.col("training_warmup").n_unique().over("training_steps")
            keys = keys.drop("training_warmup") if keys.select(warmups.max()).item() == 1 else keys
        if self._views.changes_ids:
            # The curves of a pooled landscape may spell one setting in several ways.
            own = pl.exclude(*IDS, "memory")
            keys = keys.with_columns(own.first().over("landscape_id"))
        # Rounds are labelled separately, or a tuned curve's label would contrast it with them.
        is_round = pl.col("curve_id").is_in(
            self.stored_curves.filter(role="tune")["curve_id"].implode()
        )
        keys = pl.concat(
            with_labels(keys.filter(side), self.manifests, axes) for side in (~is_round, is_round)
        )
        if axes != ["memory"]:
            others = keys.drop(*IDS, *LABELS, *axes, *COSMETIC - set(LABELS), strict=False)
            ids = [digest(row) for row in others.iter_rows()]
            keys = keys.with_columns(pl.Series("landscape_id", ids, pl.String))
        order = pl.exclude(*IDS, *LABELS, "memory", *axes)
        return keys.sort(order, "memory", *axes, "curve_id")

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
