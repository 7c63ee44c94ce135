"""Tells a table of whole runs from a training log."""

import re

import polars as pl

from explorer.errors import InputError
from explorer.imports.names import last_part
from explorer.imports.table import Table

ITERATION = "training_iteration"
_COUNTER = re.compile(
    r"(.*[_ ])?(step|iter|iteration|update|epoch|token|sample|batch)s?(_num|_idx|_seen)?"
)


def steps_of(table: Table, name: str) -> pl.Series:
    return table.text(table.names.index(name)).cast(pl.Float64, strict=False)


def refuse_schedule(table: Table, runs: pl.DataFrame, curve: list[str], given: str | None) -> None:
    """Refuse a log whose lr changes from step to step. Each row would pass for a run.

    `curve` names the columns of `runs` that stay the same throughout a run, but for the lr.
    """
    names = [name for name in table.names if name == given or _COUNTER.fullmatch(last_part(name))]
    for name in (
        [] if table.is_of_runs else sorted(names, key=lambda column: "step" not in column.lower())
    ):
        rows = runs.with_columns(at=steps_of(table, name).gather(runs["row"])).drop_nulls("at")
        gap, change = (pl.col(column).diff().over(curve or pl.lit(0)) for column in ("at", "lr"))
        moves = rows.sort(*curve, "row").select(gap=gap.round_sig_figs(2), change=change.sign())
        if _is_schedule(moves, is_step=last_part(name).endswith(("step", "epoch"))):
            raise InputError(
                f"{table.origin} is a training log: its lr changes as {name!r} advances, so it "
                "follows a schedule and its rows are not runs. Import the folder that holds every "
                f"run's log, or give --lr a column with the peak lr, and --step {name}. If each "
                f"row is a whole run, rename {name!r}."
            )


def _is_schedule(moves: pl.DataFrame, is_step: bool) -> bool:
    """`moves` has each row's `gap` on the axis and the sign of its lr's `change`, or else nulls."""
    gap, change = pl.col("gap"), pl.col("change")
    starts = moves.filter(gap.is_null() | (gap < 0)).height
    onward, rising = moves.filter(gap >= 0), moves["gap"].filter(moves["gap"] > 0)
    signs = onward.filter(change != 0)["change"]
    if rising.len() < 2 or not signs.len() or onward.height < 2 * starts:
        return False
    is_even = (rising == rising.mode().max()).sum() >= 0.7 * onward.height
    # A few runs may be numbered from 1, or may happen to stop at later and later epochs.
    is_counter = not is_step and rising.max() == 1
    if onward.height < (20 if is_counter else 2 if is_even and is_step else 11) * starts:
        return False
    # A random search's lrs jump up and down, and a grid's do with each new setting.
    turns = (signs.diff() != 0).sum()
    is_smooth = turns <= 2 * starts or (is_even and 4 * turns <= onward.height)
    return bool(is_smooth and signs.len() >= starts - 1 and (rising.len() > 2 or is_even))
