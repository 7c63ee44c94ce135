"""How each run ended, and which rows are therefore no results."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from explorer.imports.logs import ITERATION
from explorer.imports.table import Table
from explorer.text.words import counted

STATE_COLUMN = re.compile(r"(.*[._/ ])?(state|status)", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_UNFINISHED = {
    "pruned": ("pruned", "early_stopped"),
    "crashed": (
        *("crashed", "fail", "failed", "error", "errored", "killed", "preempted"),
        *("cancelled", "canceled", "aborted", "interrupted", "timeout", "oom"),
        *("abandoned", "out_of_memory"),
    ),
    "unfinished": ("unfinished", "running", "waiting", "pending", "paused", "queued", "scheduled"),
    "damaged": ("damaged",),
    "deleted": ("deleted",),
    "several runs in one file": ("mixed",),
}
# The crashes that a NaN may have caused. A run that was killed or preempted did not diverge.
_FAILED = ("crashed", "fail", "failed", "error", "errored")
_READERS_STATES = ("damaged", "deleted", "mixed")


@dataclass
class Runs:
    """The runs, with the columns `row`, one for each role, and `by_0`, `over_0` and so on.

    A loss of NaN means that the run diverged. `repeat` numbers the runs that agree in all roles.
    """

    frame: pl.DataFrame
    skipped: Counter[str]
    notes: list[str] = field(default_factory=list)
    # The runs that failed or have no loss, with the same columns and that cause as `error`.
    failed: pl.DataFrame = field(default_factory=pl.DataFrame)

    def skip(self, condition: pl.Expr, cause: str) -> None:
        kept = self.frame.filter(~condition.fill_null(False))
        self.skipped += Counter({cause: self.frame.height - kept.height})
        self.frame = kept


def states_of(table: Table) -> pl.Expr:
    known = ["diverged", *(state for states in _UNFINISHED.values() for state in states)]
    known = [key for key in known if table.is_of_runs or key not in _READERS_STATES]
    columns = [
        pl.lit(table.text(index).str.to_lowercase().str.extract(r"^(?:\w+\.)?(\w+)"))
        for index, name in enumerate(table.names)
        if STATE_COLUMN.fullmatch(name)
    ]
    return pl.coalesce(
        *(pl.when(column.is_in(known)).then(column) for column in columns), pl.lit(None, pl.String)
    )


def skip_totals(runs: Runs, table: Table) -> None:
    """A spreadsheet may end with a row of sums, or with a row of means that says so."""
    if table.is_of_runs or runs.frame.height < 3:
        return
    above, last = (
        runs.frame[:-1].select("lr", "loss").fill_nan(None),
        runs.frame.row(-1, named=True),
    )

    def matches(summary: pl.DataFrame) -> bool:
        return all(
            math.isclose(last[column.name] or 0, column[0] or math.inf, rel_tol=1e-2)
            for column in summary
        )

    is_labelled = any(_TOTAL.fullmatch((cell or "").strip()) for cell in table.cells.row(-1))
    if (matches(above.sum()) and (is_labelled or above.height > 3)) or (
        is_labelled and matches(above.mean())
    ):
        runs.skip(pl.col("row") == last["row"], "a row of totals")


def mark_endings(
    runs: Runs, table: Table, keep_short: bool, empty_diverged: bool, failed_diverged: bool
) -> None:
    """Set the states that the source only implies."""
    state, loss = pl.col("state"), pl.col("loss")
    # Tune marks a trial that its scheduler stopped as TERMINATED, just like a finished trial. Each
    # memory may have a budget of its own, but a whole method may have been stopped.
    reports = table.floats(ITERATION) if ITERATION in table.names else pl.lit(None, pl.Float64)
    runs.frame = runs.frame.with_columns(reports=reports)
    is_short = (pl.col("reports") < pl.col("reports").max().over("memory")).fill_null(False)
    # Tune's CSV leaves NaN empty. A trial that made every report did not crash.
    is_complete = pl.col("reports").is_not_null() & ~is_short
    is_nan = loss.is_null() & state.is_null() & (is_complete | pl.lit(empty_diverged))
    is_pruned = is_short & state.is_null() & loss.is_finite() & (not keep_short)
    marked = (
        pl.when(is_nan | (state.is_in(_FAILED) & failed_diverged))
        .then(pl.lit("diverged"))
        .when(is_pruned)
        .then(pl.lit("pruned"))
    )
    if runs.frame.select(is_pruned.any()).item():
        runs.notes.append(
            "Trials that ended before the longest are treated as pruned. To keep them, give "
            f"--step {ITERATION}."
        )
    runs.frame = runs.frame.with_columns(state=pl.coalesce(marked, state)).drop("reports")
    if failed := runs.frame.filter(state.is_in(_FAILED)).height:
        runs.notes.append(
            f"{counted(failed, 'row')} failed, and the source does not say why. Optuna, for one, "
            "stores a NaN as a failed trial. If they diverged, import again with --failed-diverged."
        )


def skip_unusable(runs: Runs, indices: dict[str, int]) -> None:
    state, loss, lr = pl.col("state"), pl.col("loss"), pl.col("lr")
    # A run that was pruned, killed or preempted says nothing about its lr, but these may.
    cause = (
        pl.when(state.is_in(_FAILED))
        .then(pl.lit("The run crashed."))
        .when(state.is_null() & loss.is_null())
        .then(pl.lit("The run has no loss."))
    )
    runs.failed = runs.frame.with_columns(error=cause, loss=pl.lit(None, pl.Float64)).filter(
        pl.col("error").is_not_null(), lr.is_finite(), lr > 0
    )
    for name, states in _UNFINISHED.items():
        runs.skip(state.is_in(states), name)
    is_diverged = (state == "diverged") | ~loss.is_finite()
    runs.frame = runs.frame.with_columns(
        loss=pl.when(is_diverged).then(float("nan")).otherwise(loss)
    )
    runs.skip(lr.is_null(), "no lr")
    runs.skip(~lr.is_finite() | (lr <= 0), "lr not above 0")
    runs.skip(loss.is_null(), "no loss")
    if runs.skipped["no loss"]:
        runs.notes.append(
            "pandas saves NaN as an empty cell. If the runs with no loss diverged, import again "
            "with --empty-diverged."
        )
    for role in {"memory", "step"} & set(indices):
        runs.skip(~pl.col(role).is_finite().fill_null(False), f"no {role}")
