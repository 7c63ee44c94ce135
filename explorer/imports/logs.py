"""Keeps an lr that follows a schedule from passing for the lr that was set."""

import re
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from explorer.errors import InputError
from explorer.imports.names import PLAIN_LR, last_part
from explorer.imports.table import Table

ITERATION = "training_iteration"
_COUNTER = re.compile(
    r"(.*[_ ])?(step|iter|iteration|update|epoch|token|sample|batch)s?(_num|_idx|_seen)?"
)
_LOGGED = re.compile(r"(.*[._/])?(summary|history|logs?|metrics|epoch)[./]", re.IGNORECASE)


def is_schedule(steps: Sequence[float], lrs: Sequence[float]) -> bool:
    """Whether the steps advance regularly, and the lr changes smoothly with them."""
    gaps = [f"{later - earlier:.2g}" for earlier, later in pairwise(steps) if later > earlier]
    rises = [later > earlier for earlier, later in pairwise(lrs) if later != earlier]
    turns = sum(before != after for before, after in pairwise(rises))
    is_regular = len(gaps) >= 10 or 2 * len(set(gaps)) <= len(gaps) or gaps == ["1"]
    return bool(gaps and rises) and is_regular and turns <= max(1, len(gaps) / 4)


def refuse_schedule(table: Table, runs: pl.DataFrame, curve: list[str], given: str | None) -> None:
    """Refuse a log whose lr changes from step to step. Each row would pass for a run.

    `curve` names the columns of `runs` that stay the same throughout a run, but for the lr.
    """
    names = [name for name in table.names if name == given or _COUNTER.fullmatch(last_part(name))]
    for name in [] if table.is_of_runs else names:
        rows = runs.with_columns(at=table.floats(name).gather(runs["row"])).drop_nulls("at")
        restarts = (pl.col("at").diff() < 0).fill_null(False).cum_sum().over(curve or pl.lit(0))
        stretches = rows.group_by(*curve, restarts.alias("restarts")).agg("at", "lr")
        # A few runs may be numbered in a column such as `iteration`.
        is_step = last_part(name).endswith(("step", "epoch"))
        scheduled = sum(
            len(steps)
            for steps, lrs in stretches.select("at", "lr").iter_rows()
            if len(steps) > (2 if is_step else 11 if steps[-1] > 20 else 20)
            and is_schedule(steps, lrs)
        )
        if 2 * scheduled > rows.height:
            raise InputError(
                f"{table.origin} is a training log: its lr changes as {name!r} advances, so it "
                "follows a schedule and its rows are not runs. Import the folder that holds every "
                f"run's log, or give --lr a column with the peak lr, and --step {name}. If each "
                f"row is a whole run, rename {name!r}."
            )


def is_logged(table: Table, name: str) -> bool:
    return name in table.scheduled or bool(_LOGGED.match(name))


def refuse_logged_lr(table: Table, lr: str) -> None:
    """Refuse a logged lr if the same runs were set to other lrs."""
    for name in table.names if is_logged(table, lr) else ():
        if PLAIN_LR.fullmatch(last_part(name)) and not is_logged(table, name):
            was_set = table.floats(name).filter(table.floats(lr).is_not_null())
            is_same = was_set.is_close(table.floats(lr).drop_nulls(), rel_tol=1e-3).all()
            if was_set.n_unique() > 1 and not was_set.has_nulls() and not is_same:
                raise InputError(
                    f"--lr: {lr!r} was logged during training, and differs from the lr that was "
                    f"set. Give --lr {name}."
                )
