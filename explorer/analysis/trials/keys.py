"""The curves of some stores: their axis, sizes, options and labels. No trial is read here."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from explorer.analysis.trials.copies import Copies
from explorer.analysis.trials.labels import LABELS, with_labels
from explorer.analysis.trials.settings import (
    COSMETIC,
    NAMES,
    Settings,
    latest_revisions,
)
from explorer.analysis.trials.sizes import ABOUT, Sizes, find_sizes
from explorer.analysis.trials.views import Views
from explorer.errors import InputError, suggest
from explorer.space.trial import digest
from explorer.store import Manifest, Store
from explorer.store.apart import kept_apart

IDS = ("curve_id", "landscape_id")


class CurveKeys:
    """What identifies each curve, and its landscape. The arguments are as in `Selection`."""

    def __init__(
        self,
        stores: Sequence[Store],
        sweep: Manifest | None,
        against: str | None,
        all_revisions: bool,
    ) -> None:
        self.stores, self._sweep = kept_apart(stores), sweep
        self.against, self.all_revisions = against, all_revisions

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
