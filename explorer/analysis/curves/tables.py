"""The tables of trials, points and single curves."""

from functools import cached_property

import polars as pl

from explorer.analysis.curves import probes
from explorer.analysis.curves.importance import importance
from explorer.analysis.curves.measured import Curves
from explorer.analysis.trials.keys import IDS
from explorer.analysis.trials.labels import LABELS
from explorer.analysis.trials.selection import Selection, with_imported_state_size
from explorer.analysis.trials.settings import NAMES


class CurveTables(Selection):
    """Each table is computed when it is first asked for."""

    @cached_property
    def provenance(self) -> pl.DataFrame:
        """How many trials ran with each set of versions on each device, when, and for how long."""
        time = pl.col("written_at")
        trials = self.trials.unique("trial_id")  # a trial is listed under each of its targets
        groups = trials.group_by("versions", "device").agg(
            pl.col("seconds").sum(),
            *((pl.col("status") == name).sum().alias(name) for name in ("diverged", "failed")),
            trials=pl.len(),
            first=time.min(),
            last=time.max(),
        )
        return groups.sort("first").collect()

    @cached_property
    def history(self) -> pl.LazyFrame:
        return self.with_metrics(self.history_of(self.all_trials)).drop("written_at", "format")

    @cached_property
    def points(self) -> pl.DataFrame:
        """One row for each lr of each curve."""
        return keyed(self.curves, self._reported.shown_points(), "curve_id")

    @cached_property
    def sensitivity(self) -> pl.DataFrame:
        """One row for each curve."""
        return keyed(self.curves, self._reported.shown_measures(), "curve_id")

    @cached_property
    def tuning(self) -> pl.DataFrame:
        """One row for each round of each tuned curve."""
        rounds = self.stored_curves.select("curve_id", "study_id", "round")
        values = rounds.join(self._rounds.shown_measures(), on="curve_id")
        return keyed(self.curves, values, "curve_id").sort(
            pl.int_range(pl.len()).min().over("study_id"), "round"
        )

    @cached_property
    def importance(self) -> pl.DataFrame:
        """One row for each setting of each tuned curve."""
        return self.importance_of(self.tuning)

    def importance_of(self, rounds: pl.DataFrame) -> pl.DataFrame:
        plans = {
            key: manifest.tune
            for manifest in self.manifests
            if manifest.tune
            for key in manifest.study_ids
        }
        stored = self.stored_curves.select("curve_id", "resolved")
        rounds = rounds.join(stored, on="curve_id", maintain_order="left")
        values = importance(rounds, self._rounds.points, plans)
        keys = self.described(resolved=False).join(
            self.stored_curves.select("curve_id", "study_id"), on="curve_id", maintain_order="left"
        )
        return keyed(keys, values, "curve_id").drop(IDS)

    @cached_property
    def probes(self) -> pl.LazyFrame:
        """One row for each value that a probe measured on a trial."""
        rows = probes.current(pl.concat([store.scan("probes") for store in self.stores]))
        trials = self._marked.select("trial_id", "curve_id", "lr", "seed", "status", "is_copy")
        rows = rows.join(trials, on="trial_id")
        if not self._views.is_plain:  # a probe may have run on any copy of a trial, or on several
            measurement = ["curve_id", "lr", "seed", *probes.KEYS]
            rows = rows.sort("is_copy", "trial_id").unique(measurement, keep="first")
        return rows.drop("is_copy").join(self.curves.lazy(), on="curve_id")

    @cached_property
    def probe_curves(self) -> pl.DataFrame:
        """Each probe's median over seeds, at the lr where the curve's loss is lowest."""
        places = self._reported.frame.select("curve_id", "landscape_id", "at")
        points = self._reported.points.join(places, on="curve_id", maintain_order="left")
        medians = probes.at_lowest_loss(self.probes, points.lazy()).collect()
        edges = self.sensitivity.select("curve_id", "edge_lr")
        return keyed(
            self.curves, medians.join(edges, on="curve_id", maintain_order="left"), "curve_id"
        )

    @cached_property
    def _reported(self) -> Curves:
        """Every curve but the tuning rounds, so a tuned curve is measured on fresh seeds only."""
        return Curves(self, are_rounds=False)

    @cached_property
    def _rounds(self) -> Curves:
        return Curves(self, are_rounds=True)

    @property
    def _studies_of_width(self) -> list[str]:
        return [
            key
            for manifest in self.manifests
            if manifest.tune and manifest.tune.objective == "basin_width"
            for key in manifest.study_ids
        ]


def keyed(keys: pl.DataFrame, values: pl.DataFrame, on: str) -> pl.DataFrame:
    """Join keys to values, with the names first and the long list of options last."""
    joined = with_imported_state_size(keys.join(values, on=on, maintain_order="left_right"))
    leading = [name for name in (*IDS, *NAMES, "memory") if name in joined.columns]
    return joined.select(list(dict.fromkeys([*leading, *values.columns, *LABELS, *keys.columns])))
