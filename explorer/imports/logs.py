"""Tells a table of whole runs from a log, and finished runs from those that stopped early."""

import polars as pl

from explorer.errors import InputError
from explorer.imports.names import STEPS, last_part
from explorer.imports.table import Table

ITERATION = "training_iteration"


def steps_of(table: Table, name: str) -> pl.Series:
    return table.text(table.names.index(name)).cast(pl.Float64, strict=False)


def refuse_schedule(table: Table, runs: pl.DataFrame, curve: list[str], given: str | None) -> None:
    """Refuse a log whose lr changes from step to step. Each row would pass for a run.

    `curve` names the columns of `runs` that stay the same throughout a run, but for the lr.
    """
    names = [name for name in table.names if name == given or last_part(name) in STEPS]
    for name in [] if table.is_of_runs else names:
        rows = runs.with_columns(at=steps_of(table, name).gather(runs["row"])).drop_nulls("at")
        gap, change = (pl.col(it).diff().over(curve or pl.lit(0)) for it in ("at", "lr"))
        moves = rows.select(gap=gap.round_sig_figs(2), change=change.sign()).drop_nulls()
        if moves.height < 2:
            continue
        usual = moves["gap"].mode().max()
        steady = moves.filter(pl.col("gap") == usual, pl.col("gap") != 0)
        signs = steady["change"].filter(steady["change"] != 0)
        # A random search may number its runs as steps, but its lrs jump up and down.
        is_smooth = 4 * (signs.diff() != 0).sum() <= steady.height
        is_one_run = not rows.select(*curve, "at").is_duplicated().any()
        changes = signs.len() >= (1 if is_one_run else steady.height / 2)
        if steady.height >= 0.7 * moves.height and changes and is_smooth:
            raise InputError(
                f"{table.origin} is a training log: its lr changes as {name!r} advances, so it "
                "follows a schedule and its rows are not runs. Import the folder that holds every "
                f"run's log, or give --lr a column with the peak lr, and --step {name}. If each "
                f"row is a whole run, rename {name!r}."
            )


def stopped_early(table: Table) -> pl.Series:
    """Tune marks a trial that its scheduler stopped as TERMINATED, just like a finished trial."""
    if ITERATION not in table.names:
        return pl.repeat(False, table.cells.height, eager=True)
    iterations = steps_of(table, ITERATION)
    return (iterations < (iterations.max() or 0)).fill_null(False)
