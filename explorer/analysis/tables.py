"""The tables of one or more stores, each computed when it is first asked for."""

from collections.abc import Callable, Mapping
from functools import cached_property

import polars as pl

from explorer.analysis import advice
from explorer.analysis.cautions import cautions, outdated, place_of, tuning_cautions
from explorer.analysis.curves import probes
from explorer.analysis.curves.importance import importance
from explorer.analysis.curves.measured import Curves
from explorer.analysis.landscapes import fits
from explorer.analysis.landscapes.law_points import by_method, tuned_optima
from explorer.analysis.landscapes.law_tables import laws_table, optima_table
from explorer.analysis.landscapes.laws import Laws
from explorer.analysis.landscapes.prediction import prediction
from explorer.analysis.landscapes.scaling import scaling
from explorer.analysis.methods.claims import Family, judged, trends
from explorer.analysis.methods.comparison import MAX_PAIRS, comparison, count_pairs, tested_pairs
from explorer.analysis.methods.matching import matching_cautions, unmatched
from explorer.analysis.methods.overview import overview
from explorer.analysis.methods.ranking import ranking
from explorer.analysis.methods.speedups import speedups
from explorer.analysis.methods.standings import headlines
from explorer.analysis.methods.verdicts import verdicts
from explorer.analysis.trials.labels import LABELS, grows_harder, is_choice
from explorer.analysis.trials.selection import IDS, Selection, with_imported_state_size
from explorer.analysis.trials.settings import NAMES
from explorer.errors import InputError

TABLES = (
    *("trials", "history", "points", "sensitivity", "scaling", "fits", "comparison"),
    *("verdicts", "ranking", "claims", "tuning", "importance", "probes", "probe_curves"),
    *("overview", "speedups", "laws", "optima"),
)
_STEPS = "training_steps"


class Tables(Selection):
    """The tables that docs/querying.md describes."""

    def builders(self) -> dict[str, Callable[[], pl.LazyFrame]]:
        def builder(name: str) -> Callable[[], pl.LazyFrame]:
            return lambda: getattr(self, name).lazy()

        return {name: builder(name) for name in TABLES} | {"trials": builder("all_trials")}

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
        return _keyed(self.curves, self._reported.shown_points(), "curve_id")

    @cached_property
    def sensitivity(self) -> pl.DataFrame:
        """One row for each curve."""
        return _keyed(self.curves, self._reported.shown_measures(), "curve_id")

    @cached_property
    def scaling(self) -> pl.DataFrame:
        """One row for each landscape."""
        found = self._reported
        values = scaling(found.frame, found.points, found.measures, self.axis)
        return _keyed(self._landscapes, values, "landscape_id")

    @cached_property
    def fits(self) -> pl.DataFrame:
        """The lines behind the exponents, with their bands."""
        values = fits.bands(self._reported.frame, self._reported.measures)
        return _keyed(self._landscapes, values.rename({"at": self.axis}), "landscape_id")

    @cached_property
    def law_axes(self) -> list[str]:
        """The axis, the memory and every size, as far as they vary."""
        names = dict.fromkeys([*self.sizes, "memory", self.axis])
        curves = self.curves.join(self._reported.frame, on="curve_id", how="semi")
        varied = [
            name
            for name in names
            if name in self.numeric and curves[name].drop_nulls().n_unique() > 1
        ]
        return varied or [self.axis]

    @cached_property
    def laws(self) -> pl.DataFrame:
        """One row for each method, fitted quantity and axis."""
        methods, laws = self._laws
        values = laws_table(laws)
        dropped = [*self.law_axes, *values.columns[1:]]
        return _keyed(_landscapes(methods, dropped), values, "landscape_id")

    @cached_property
    def optima(self) -> pl.DataFrame:
        """One row for each point of each law."""
        methods, laws = self._laws
        values = optima_table(laws)
        return _keyed(methods.drop(values.columns[1:], strict=False), values, "curve_id")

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
        keyed = _keyed(self._landscapes, values, "landscape_id")
        return order.join(keyed, on="landscape_id", maintain_order="left")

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
        return _keyed(keys, values, "landscape_id")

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

    def summary(self) -> list[str]:
        """The headlines of every task, each with its place."""
        lines = []
        for contest in self.headlined.partition_by("contest"):
            curve = self.sensitivity.filter(curve_id=contest["curve_id"][0]).row(0, named=True)
            place = f"{curve['task_label']}{place_of(curve, self.sensitivity, self.axis)}"
            lines += [f"{place}: {text}" for text in self.headlines(contest["curve_id"].to_list())]
        return lines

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

    def with_unmatched(self, pairs: pl.DataFrame) -> pl.DataFrame:
        curves = self.sensitivity if pairs.height else self.sensitivity.clear()
        ids = pairs.select("curve_id_a", "curve_id_b").iter_rows()
        return pairs.with_columns(unmatched(curves, ids))

    def prediction(self, at: Mapping[str, float]) -> pl.DataFrame:
        methods, laws = self._laws_along(list(at), needs_all=True)
        values = prediction(laws, list(at.values()))
        values = values.select(
            "landscape_id",
            *(pl.lit(float(value)).alias(axis) for axis, value in at.items()),
            pl.nth(range(1, values.width)),
        )
        return _keyed(_landscapes(methods, values.columns[1:]), values, "landscape_id")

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

    @cached_property
    def tuning(self) -> pl.DataFrame:
        """One row for each round of each tuned curve."""
        rounds = self.stored_curves.select("curve_id", "study_id", "round")
        values = rounds.join(self._rounds.shown_measures(), on="curve_id")
        return _keyed(self.curves, values, "curve_id").sort(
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
        return _keyed(keys, values, "curve_id").drop(IDS)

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
        return _keyed(
            self.curves, medians.join(edges, on="curve_id", maintain_order="left"), "curve_id"
        )

    @cached_property
    def _reported(self) -> Curves:
        """Every curve but the tuning rounds, so a tuned curve is measured on fresh seeds only."""
        return Curves(self, are_rounds=False)

    @cached_property
    def _rounds(self) -> Curves:
        return Curves(self, are_rounds=True)

    @cached_property
    def _landscapes(self) -> pl.DataFrame:
        return _landscapes(self._reported_along([self.axis]), [self.axis])

    def _reported_along(self, axes: list[str]) -> pl.DataFrame:
        keys = self.described(resolved=False, axes=axes)
        return keys.join(self._reported.frame, on="curve_id", how="semi", maintain_order="left")

    @cached_property
    def _laws(self) -> tuple[pl.DataFrame, list[tuple[str, Laws]]]:
        return self._laws_along(self.law_axes, needs_all=False)

    def _laws_along(
        self, axes: list[str], needs_all: bool
    ) -> tuple[pl.DataFrame, list[tuple[str, Laws]]]:
        """The curves' keys, with one `landscape_id` for each method, and each method's laws."""
        keys = self._reported_along(axes)
        studies = self.stored_curves.drop_nulls("study_id").filter(pl.col("role") != "tune")
        rounds = self.tuning if studies.height else self.sensitivity.clear()
        tuned = tuned_optima(rounds, studies.select("curve_id", "study_id"), self._studies_of_width)
        return keys, list(by_method(keys, axes, self._reported, tuned, needs_all))

    @property
    def _studies_of_width(self) -> list[str]:
        return [
            key
            for manifest in self.manifests
            if manifest.tune and manifest.tune.objective == "basin_width"
            for key in manifest.study_ids
        ]


def _landscapes(keys: pl.DataFrame, dropped: list[str]) -> pl.DataFrame:
    return keys.drop("curve_id", *dropped, strict=False).unique("landscape_id", maintain_order=True)


def _check_rows(table: str, count: int) -> None:
    if count > MAX_PAIRS:
        raise InputError(
            f"`{table}` would have {count:,} rows, over the limit of {MAX_PAIRS:,}. "
            "Choose fewer methods with --where."
        )


def _keyed(keys: pl.DataFrame, values: pl.DataFrame, on: str) -> pl.DataFrame:
    """Join keys to values, with the names first and the long list of options last."""
    joined = with_imported_state_size(keys.join(values, on=on, maintain_order="left_right"))
    leading = [name for name in (*IDS, *NAMES, "memory") if name in joined.columns]
    return joined.select(list(dict.fromkeys([*leading, *values.columns, *LABELS, *keys.columns])))
