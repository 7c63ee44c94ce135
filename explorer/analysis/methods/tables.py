"""The tables that compare methods."""

from collections.abc import Callable
from functools import cached_property

import polars as pl

from explorer.analysis.curves.tables import keyed
from explorer.analysis.landscapes.tables import LandscapeTables
from explorer.analysis.methods.claims import Family, judged, trends
from explorer.analysis.methods.comparison import MAX_PAIRS, comparison, count_pairs, tested_pairs
from explorer.analysis.methods.matching import unmatched
from explorer.analysis.methods.overview import overview
from explorer.analysis.methods.ranking import ranking
from explorer.analysis.methods.speedups import speedups
from explorer.analysis.methods.standings import headlines
from explorer.analysis.methods.verdicts import verdicts
from explorer.analysis.trials.labels import grows_harder, is_choice
from explorer.errors import InputError

_STEPS = "training_steps"


class MethodTables(LandscapeTables):
    """Adds the ranking and the verdicts, which are judged as one family with the trends."""

    @cached_property
    def ranking(self) -> pl.DataFrame:
        """One row for each landscape with a result, the best of each task first.

        If the axis is not memory, the methods are ranked separately at each memory.
        """
        found = self._reported
        contests = self.curves.select("curve_id", contest=pl.struct(self._problem).rank("dense"))
        curves = found.frame.drop("contest").join(contests, on="curve_id")
        values = ranking(curves, self.scaling, found.measures, self._chosen, self.pairs)
        longest = values.select("landscape_id", at="ranked_at").join(
            curves, on=["landscape_id", "at"], how="left", nulls_equal=True, maintain_order="left"
        )
        longest = longest.unique("landscape_id", maintain_order=True)
        pairs = longest.select("curve_id", next=pl.col("curve_id").shift(-1).over("contest"))
        values = values.with_columns(unmatched(self.sensitivity, pairs.iter_rows()))
        order = values.select("landscape_id")
        named = keyed(self._landscapes, values, "landscape_id")
        return order.join(named, on="landscape_id", maintain_order="left")

    @cached_property
    def overview(self) -> pl.DataFrame:
        """One row for each method, over all tasks."""
        return overview(self.ranking, self.axis)

    @cached_property
    def claims(self) -> pl.DataFrame:
        """One row for each trend that a report's findings test."""
        values = self.family.claims
        # An import may have a column of its own by one of these names.
        keys = self._landscapes.drop(values.columns[1:], strict=False)
        return keyed(keys, values, "landscape_id")

    @cached_property
    def comparison(self) -> pl.DataFrame:
        """One row for each pair of methods on one task and memory."""
        _check_rows("comparison", count_pairs(self._measured))
        return self.with_unmatched(self.pairs)

    @cached_property
    def speedups(self) -> pl.DataFrame:
        """One row for each two methods, in either order, and each budget of the first."""
        has_budgets = _STEPS in self.curves and self.curves[_STEPS].n_unique() > 1
        along_steps = [self.along(_STEPS).speedups] if has_budgets and self.against is None else []
        curves = self._measured
        # Besides the steps, only an import's axis can be a budget, if it is no length.
        if self.axis != _STEPS:
            is_imported = self.stored_curves.filter(role="import")["curve_id"].implode()
            curves = curves.filter(
                pl.col("curve_id").is_in(is_imported), pl.col("landscape_id").is_in(self._no_harder)
            )
        _check_rows("speedups", 2 * count_pairs(curves))
        found = speedups(curves, self._reported.measures, self._problem)
        a, b = curves[found["a"]], curves[found["b"]]
        keys = a.select(
            *("task", "task_label"),
            task_memory=pl.when(self.axis != "memory").then("memory"),
            method_label_a="method_label",
            method_label_b=b["method_label"],
            memory="at",
        )
        own = keys.hstack(found.drop("a", "b")).with_columns(curve_id_a=a["curve_id"])
        return pl.concat([*along_steps, own], how="vertical_relaxed")

    @cached_property
    def verdicts(self) -> pl.DataFrame:
        """One row for each pair of methods that a sweep with `seeds: {min, max}` compared."""
        return self.with_unmatched(verdicts(self.pairs, self.curves, self.manifests, self._shared))

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """The rows of `comparison`, without `unmatched`. Past its limit, only some are here."""
        return comparison(self.family.pairs, self._compared, self._shared)

    @cached_property
    def family(self) -> Family:
        """All the tests behind the verdicts and the claims."""
        found = self._reported
        left_out = count_pairs(self._measured) - count_pairs(self._compared)
        claims = trends(found.frame, found.measures, self._no_harder)
        return judged(tested_pairs(self._compared, found.measures), claims, 2 * left_out)

    def with_unmatched(self, pairs: pl.DataFrame) -> pl.DataFrame:
        curves = self.sensitivity if pairs.height else self.sensitivity.clear()
        ids = pairs.select("curve_id_a", "curve_id_b").iter_rows()
        return pairs.with_columns(unmatched(curves, ids))

    def headlines(self, curve_ids: list[str], name: Callable[[str], str] = str) -> list[str]:
        """What can be said of the methods with these curves, which share a task and a memory."""
        pairs = self.pairs.filter(pl.col("curve_id_a").is_in(curve_ids))
        return headlines(pairs, self.sensitivity.filter(pl.col("curve_id").is_in(curve_ids)), name)

    @cached_property
    def headlined(self) -> pl.DataFrame:
        """The curves that each task's headlines are about, at a memory that all methods share.

        It is the longest at which any learned, or else the shortest. Along an axis that is the
        user's choice, it is the value with the best tuned loss.
        """
        has_learned = pl.coalesce("basin_low", "advised_lr").is_not_null().any().over("contest")
        methods = pl.col("landscape_id").n_unique().over(self._problem)
        preference = (
            pl.when(pl.col("landscape_id").is_in(self._chosen))
            .then(-pl.col("best_loss"))
            .when(has_learned)
            .then(pl.col("at").rank("dense"))
            .otherwise(-pl.col("at").rank("dense").cast(pl.Int64))
        )
        curves = self._measured.filter(pl.len().over("contest") == methods)
        first = pl.col("contest").sort_by("_preference", "contest").last().over(self._problem)
        return curves.with_columns(_preference=preference).filter(pl.col("contest") == first)

    @cached_property
    def _measured(self) -> pl.DataFrame:
        keys = self.curves.select("curve_id", *self._shared, "method_label")
        frame = self._reported.frame.drop("task").drop_nulls("best_loss")
        return keys.join(frame, on="curve_id", maintain_order="left")

    @cached_property
    def _compared(self) -> pl.DataFrame:
        """The curves whose pairs are tested: all or, past the limit, the best of each contest."""
        curves = self._measured
        if count_pairs(curves) <= MAX_PAIRS:
            return curves
        most = max(int((MAX_PAIRS / curves["contest"].n_unique()) ** 0.5), 2)
        return curves.filter(pl.col("best_loss").rank("ordinal").over("contest") <= most)

    @cached_property
    def _chosen(self) -> set[str]:
        """The landscapes along an axis that has a best value."""
        return self._along(is_choice)

    @cached_property
    def _no_harder(self) -> set[str]:
        """Those, and the landscapes along a size."""
        return self._along(lambda axis, name: not grows_harder(axis, name))

    def _along(self, is_kind: Callable[[str, str | None], bool]) -> set[str]:
        rows = self._landscapes.select("^(landscape_id|import_memory)$").rows(named=True)
        return {row["landscape_id"] for row in rows if is_kind(self.axis, row.get("import_memory"))}

    @property
    def _problem(self) -> list[str]:
        """The columns in which two landscapes must agree to be ranked together."""
        return ["task_label", *(name for name in self.place if name != self.axis)]

    @property
    def _shared(self) -> list[str]:
        """The columns in which two curves must agree to be compared."""
        return ["task", "task_label", *self.place]


def _check_rows(table: str, count: int) -> None:
    if count > MAX_PAIRS:
        raise InputError(
            f"`{table}` would have {count:,} rows, over the limit of {MAX_PAIRS:,}. "
            "Choose fewer methods with --where."
        )
