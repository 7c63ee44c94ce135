"""The points and measures of a set of curves. Scores are negated, so that lower is better."""

from functools import cached_property

import numpy as np
import polars as pl

from explorer.analysis.curves import measures, points
from explorer.analysis.curves.measures import Measures
from explorer.analysis.curves.optima import numeric_settings, optima
from explorer.analysis.curves.relative import relative_sensitivity
from explorer.analysis.stats.intervals import BINNED
from explorer.analysis.stats.resampling import blocks
from explorer.analysis.trials.selection import Selection

_COUNTS = ("completed", "diverged", "failed")


class Curves:
    """Either the curves of the tuning rounds, or all the others."""

    def __init__(self, selection: Selection, are_rounds: bool) -> None:
        self._selection, self._are_rounds = selection, are_rounds
        chosen = (pl.col("role") == "tune") == are_rounds
        # An import's `state_size` is a setting, which may be text or vary within a curve.
        measured = pl.when(pl.col("role") != "import").then("state_size")
        trials = (
            selection.trials.filter(chosen)
            .with_columns(state_size=measured.cast(pl.Int64))
            .select(
                *points.NEEDED,
                "setting",
                declared=selection.is_declared(),
                is_imported=pl.col("role") == "import",
            )
        )
        self._every_setting = points.results(trials, selection.conventions)
        self.results = _at_best_settings(self._every_setting)
        self._references = points.references(self.results)

    @cached_property
    def points(self) -> pl.DataFrame:
        return points.points(self.results, self._references)

    @cached_property
    def runs(self) -> pl.DataFrame:
        """The median `loss` at each `lr` and --best-over `setting` of each curve."""
        keys = "curve_id", "setting", "lr"
        medians = self._every_setting.group_by(keys).agg(points.median(pl.col("loss")))
        return medians.drop_nulls("loss").sort(keys)

    @cached_property
    def lr_optima(self) -> pl.DataFrame:
        return optima(self.points.select("curve_id", "loss", quantity=pl.lit("lr"), value="lr"))

    @cached_property
    def setting_optima(self) -> pl.DataFrame:
        return optima(self.runs.join(numeric_settings(self.runs["setting"]), on="setting"))

    @cached_property
    def measures(self) -> Measures:
        sequential = self._selection.conventions.select(
            "curve_id", is_sequential=pl.col("first_seeds").is_not_null()
        )
        references = self._references.join(self._contests, on="curve_id")
        references = references.join(sequential, on="curve_id")
        return Measures.of(list(blocks(self.results, references)))

    @cached_property
    def _contests(self) -> pl.DataFrame:
        """Number each curve's `problem`, its task, and its `contest`, a task at one memory.

        The rivals of a tuning round are the other rounds of its study.
        """
        selection = self._selection
        studies = selection.stored_curves.select("curve_id", _study="study_id")
        place = ["task_label", *selection.place]
        contest = pl.struct(*place, pl.when(self._are_rounds).then("_study"))
        return selection.curves.join(studies, on="curve_id").select(
            "curve_id",
            contest=contest.rank("dense"),
            problem=pl.struct("task_label").rank("dense"),
        )

    @cached_property
    def frame(self) -> pl.DataFrame:
        """A row for each curve that has a trial, with its measures and its axis value as `at`."""
        selection, is_binned = self._selection, pl.col("bins").is_not_null()
        counts = self.points.group_by("curve_id").agg(
            pl.len().cast(pl.Int64).alias("lrs"),
            pl.col(*_COUNTS).sum(),
            highest_lr=pl.col("lr").filter(pl.col("loss").is_not_null()).max(),
        )
        limits = self.measures.frame.select("curve_id", "blow_up_limit")
        loss = pl.col("loss")
        blown_up = (
            self._every_setting.select("curve_id", "loss")
            .join(limits, on="curve_id", how="left")
            .group_by("curve_id")
            .agg(
                blown_up=(loss.is_finite() & (loss > pl.col("blow_up_limit"))).sum().cast(pl.Int64)
            )
        )
        fitted = self.lr_optima.filter(side=0).select(
            "curve_id", fitted_lr=10 ** pl.col("y"), is_enclosed="is_enclosed"
        )
        at_best = self.points.select(
            "curve_id", "share_learned", lowest_lr="lr", best_setting="setting"
        )
        keys = selection.curves.select(
            "curve_id", "landscape_id", "task", at=pl.col(selection.axis).cast(pl.Float64)
        )
        contests = self._contests
        return (
            keys.join(counts, on="curve_id", maintain_order="left")
            .join(selection.conventions, on="curve_id", maintain_order="left")
            .join(contests, on="curve_id", maintain_order="left")
            .join(self._references, on="curve_id", how="left", maintain_order="left")
            .join(self.measures.frame, on="curve_id", how="left", maintain_order="left")
            .join(at_best, on=["curve_id", "lowest_lr"], how="left", maintain_order="left")
            .join(
                relative_sensitivity(self.points, contests),
                on="curve_id",
                how="left",
                maintain_order="left",
            )
            .join(self._limits(), on="curve_id", maintain_order="left")
            .join(blown_up, on="curve_id", how="left", maintain_order="left")
            .join(fitted, on="curve_id", how="left", maintain_order="left")
            .with_columns(
                most_excess=pl.col("initial_loss") - pl.col("least_loss"),
                fitted_lr=pl.when(pl.col("best_lr").is_not_null()).then("fitted_lr"),
                # A parabola finds a smooth optimum to about a twelfth of the gap between two lrs.
                fitted_lr_grid=pl.col("best_lr_grid")
                / pl.when("is_enclosed").then(12).otherwise(1),
            )
            .with_columns(
                pl.when(is_binned)
                .then(pl.lit(BINNED))
                .otherwise("interval_note")
                .alias("interval_note"),
                pl.col("seeds_disagree") & ~is_binned,
                pl.col("best_loss_lower", "best_loss_upper").clip("least_loss", "most_loss"),
                pl.col("sensitivity_upper").clip(
                    upper_bound=pl.max_horizontal("most_excess", "sensitivity")
                ),
            )
        )

    def _limits(self) -> pl.DataFrame:
        curves = self._selection.curves
        metric = pl.col("task_metric") if "task_metric" in curves else pl.lit(None)
        keys = curves.select("curve_id", "task_label", metric=metric.cast(pl.String))
        return points.limits(self.results, keys.join(self._selection.conventions, on="curve_id"))

    def shown_measures(self) -> pl.DataFrame:
        """The public columns of `frame`, with negated scores restored to their original sign."""
        shown = self.frame.select(
            "curve_id",
            *measures.COLUMNS,
            *("fitted_lr", "share_learned"),
            *points.REFERENCES,
            *(*points.SIZES, "seeds", "lrs", *_COUNTS, "blown_up", "blow_up_limit"),
            *measures.BOUNDS,
            *("interval_note", "best_setting", "relative_sensitivity", "sign"),
        )
        bounds = "best_loss_lower", "best_loss_upper"
        losses = "best_loss", "blow_up_limit", *points.REFERENCES
        return points.with_original_signs(shown, bounds, also=losses)

    def shown_points(self) -> pl.DataFrame:
        basins = self.frame.select("curve_id", "basin_low", "basin_high", "sign")
        inside = pl.col("lr").is_between("basin_low", "basin_high") & pl.col("loss").is_not_null()
        shown = (
            self.points.join(basins, on="curve_id", maintain_order="left")
            .with_columns(in_basin=inside.fill_null(False))
            .drop("basin_low", "basin_high")
        )
        extremes = "lowest_loss", "highest_loss"
        return points.with_original_signs(shown, extremes, also=("loss", *points.REFERENCES))


def _at_best_settings(results: pl.DataFrame) -> pl.DataFrame:
    """At each lr, keep each seed's run at the --best-over setting that the other seeds choose.

    That is how an lr is chosen too, so each point is taken for a curve, and its settings for lrs.
    The point's `setting` is the one with the lowest median.
    """
    if results["is_best_setting"].all():
        return results
    point, results = ("curve_id", "lr"), results.with_row_index("row")
    choices = results.with_columns(
        curve_id=pl.struct(point).rank("dense").cast(pl.String),
        lr=pl.col("setting").rank("dense").over(point).cast(pl.Float64),
        accuracy="row",  # so that a block says which runs it chose
    )
    references = points.references(choices).with_columns(contest=0, is_sequential=False)
    chosen = [block.at_tuned_lrs(block.accuracy).ravel() for block in blocks(choices, references)]
    is_chosen = pl.col("row").cast(pl.Float64).is_in(np.concatenate([[], *chosen]))
    is_usable = (is_chosen & pl.col("loss").is_not_null()).any().over(point)
    return results.with_columns(
        is_best_setting=pl.when(is_usable).then(is_chosen).otherwise("is_best_setting"),
        setting=pl.col("setting").filter("is_best_setting").first().over(point),
    ).filter("is_best_setting")
