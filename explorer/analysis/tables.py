"""All the tables of one or more stores, with their summary and their cautions."""

from collections.abc import Callable
from functools import cached_property

import polars as pl

from explorer.analysis import advice
from explorer.analysis.cautions import cautions, outdated, place_of, tuning_cautions
from explorer.analysis.methods.matching import matching_cautions
from explorer.analysis.methods.tables import MethodTables

TABLES = (
    *("trials", "history", "points", "sensitivity", "scaling", "fits", "comparison"),
    *("verdicts", "ranking", "claims", "tuning", "importance", "probes", "probe_curves"),
    *("overview", "speedups", "laws", "optima"),
)


class Tables(MethodTables):
    """The tables that docs/querying.md describes."""

    def builders(self) -> dict[str, Callable[[], pl.LazyFrame]]:
        def builder(name: str) -> Callable[[], pl.LazyFrame]:
            return lambda: getattr(self, name).lazy()

        return {name: builder(name) for name in TABLES} | {"trials": builder("all_trials")}

    def summary(self) -> list[str]:
        """The headlines of every task, each with its place."""
        lines = []
        for contest in self.headlined.partition_by("contest"):
            curve = self.sensitivity.filter(curve_id=contest["curve_id"][0]).row(0, named=True)
            place = f"{curve['task_label']}{place_of(curve, self.sensitivity, self.axis)}"
            lines += [f"{place}: {text}" for text in self.headlines(contest["curve_id"].to_list())]
        return lines

    @cached_property
    def cautions(self) -> list[str]:
        return self.cautions_on(pl.lit(True))

    @cached_property
    def outdated(self) -> list[str]:
        """A caution if any of the trials is from an older revision of a component."""
        if not outdated(self.curves):
            return []
        shown = self.trials.select("curve_id").unique().collect()
        return outdated(self.curves.join(shown, on="curve_id", how="semi"))

    def cautions_on(self, chosen: pl.Expr) -> list[str]:
        is_refined = bool(self.manifests) and all(manifest.refine for manifest in self.manifests)
        curves = self.sensitivity.filter(chosen).join(
            self._unsettled, on="curve_id", how="left", maintain_order="left"
        )
        found = cautions(curves, self.axis, is_refined) + matching_cautions(curves, self.axis)
        if not any(manifest.tune for manifest in self.manifests):
            return found
        ended = self.stored_curves.filter(pl.col("role") != "tune")["study_id"].drop_nulls()
        rounds = self.tuning.filter(chosen)
        return found + tuning_cautions(rounds, ended.to_list(), self._studies_of_width)

    def advice_on(self, chosen: pl.Expr) -> dict[str, list[str]]:
        """Why the latest sweep may have learned nothing, with the overrides that would test it."""
        curves = self.sensitivity.filter(chosen)
        sweeps = [manifest for manifest in self.manifests_of(curves) if manifest.kind == "sweep"]
        if not sweeps:
            return {}
        wanted = pl.col("curve_id").is_in(sweeps[-1].versus_ids or sweeps[-1].curve_ids)
        lowest = self._reported.frame.select("curve_id", "lowest_lr")
        curves = (
            advice.stuck(curves).filter(wanted).join(lowest, on="curve_id", maintain_order="left")
        )
        if curves.is_empty():
            return {}
        best = curves.lazy().select("curve_id", lr="lowest_lr")
        trials = self.trials.filter(status="completed").join(
            best, on=["curve_id", "lr"], how="semi"
        )
        losses = advice.halfway_losses(trials, self.history_of(trials))
        curves = curves.join(losses, on="curve_id", how="left", maintain_order="left")
        return advice.advice(curves, sweeps[-1], self.axis)

    @cached_property
    def _unsettled(self) -> pl.DataFrame:
        """Whether refinement has yet to locate a basin end or the edge to its resolution."""
        asked = {
            key: manifest.refine.resolution
            for manifest in self.manifests
            if manifest.refine
            for key in manifest.curve_ids
        }
        resolution = pl.col("curve_id").replace_strict(asked, default=None, return_dtype=pl.Float64)
        # Refinement sees only the first seeds, and later ones may move an end into a wider gap.
        has_more = (pl.col("seeds") > pl.col("first_seeds")).fill_null(False)
        # With no target, it sees only the curve's own best loss, and not its rivals'.
        has_target = pl.col("target_loss").is_not_null()
        is_unsettled = (pl.col("widest_gap") > 1.001 * resolution) & ~has_more & has_target
        return self._reported.frame.select("curve_id", "first_seeds", is_unsettled=is_unsettled)
