"""Reduces a table to one row for each run, and counts every row that is left out."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from explorer.errors import InputError
from explorer.imports.numbers import Numbers
from explorer.imports.table import Table
from explorer.text.words import counted

_STATE_COLUMN = re.compile(r"(.*[._/ ])?(state|status)", re.IGNORECASE)
_UNFINISHED = {
    "pruned": ("pruned", "early_stopped"),
    "crashed": (
        *("crashed", "fail", "failed", "error", "errored", "killed", "preempted"),
        *("cancelled", "canceled", "aborted", "interrupted", "timeout", "oom"),
        *("abandoned", "out_of_memory"),
    ),
    "unfinished": ("running", "waiting", "pending", "paused", "queued", "scheduled"),
}
_NAMED_COLUMNS = 12


@dataclass(frozen=True)
class Roles:
    """The names of the columns that the user gave for the lr, the loss and so on."""

    lr: str
    loss: str
    memory: str | None = None
    seed: str | None = None
    step: str | None = None
    initial_loss: str | None = None
    by: Sequence[str] = ()
    best_over: Sequence[str] = ()


@dataclass
class Runs:
    """The runs, with the columns `row`, one for each role, and `by_0`, `over_0` and so on.

    A loss of NaN means that the run diverged.
    """

    frame: pl.DataFrame
    skipped: Counter[str]
    notes: list[str] = field(default_factory=list)

    def skip(self, condition: pl.Expr, cause: str) -> None:
        kept = self.frame.filter(~condition.fill_null(False))
        self.skipped += Counter({cause: self.frame.height - kept.height})
        self.frame = kept


def read_runs(table: Table, roles: Roles, decimal: str | None, empty_diverged: bool) -> Runs:
    indices = _column_indices(table, roles)
    numeric = {
        role: indices[role]
        for role in ("lr", "loss", "memory", "step", "initial_loss")
        if role in indices
    }
    if table.cells.is_empty():
        raise InputError(f"{table.origin} has a header and no rows.")
    for role, index in indices.items():
        if (role in numeric or role == "seed") and not table.text(index).count():
            raise InputError(
                f"--{role.replace('_', '-')}: The column {table.names[index]!r} of {table.origin} "
                "is empty in every row. Name another column, or export the runs again with it."
            )
    numbers = Numbers(table, list(numeric.values()), indices["lr"], decimal)
    frame = pl.DataFrame(
        {
            role: numbers.required(i, role in ("memory", "step"))
            if role in numeric
            else numbers.typed(i)
            for role, i in indices.items()
        }
    ).with_row_index("row")
    frame = frame.with_columns(
        *(
            pl.lit(None, pl.Float64).alias(it)
            for it in ("memory", "initial_loss")
            if it not in indices
        ),
        seed=_seeds(frame["seed"]) if "seed" in indices else pl.lit(None, pl.Int64),
        state=_states(table),
    ).with_columns(pl.col("lr", "memory").round_sig_figs(10))
    key = [role for role in frame.columns if role not in ("row", "loss", "initial_loss", "state")]
    run = [role for role in key if role != "step"]
    if "step" in indices:  # how a run ended is in its last row
        frame = frame.with_columns(
            pl.col("state").sort_by("step", nulls_last=True).last().over(run)
        )
    if empty_diverged:
        frame = frame.with_columns(pl.col("loss").fill_null(float("nan")))
    runs = Runs(frame, Counter(table.skipped), list(table.notes))
    _skip_unusable(runs, indices)
    _refuse_repeats(runs, table, key, indices)
    if "step" in indices:
        _keep_last_steps(runs, run, table)
    if runs.frame.is_empty():
        causes = ", ".join(f"{cause} ({count:,})" for cause, count in runs.skipped.items())
        raise InputError(f"Every row of {table.origin} was left out: {causes}.")
    return runs


def _column_indices(table: Table, roles: Roles) -> dict[str, int]:
    flags = {
        role: (name, f"--{role.replace('_', '-')}")
        for role, name in vars(roles).items()
        if isinstance(name, str)
    }
    flags |= {f"by_{i}": (name, "--by") for i, name in enumerate(roles.by)}
    flags |= {f"over_{i}": (name, "--best-over") for i, name in enumerate(roles.best_over)}
    indices: dict[str, int] = {}
    for role, (name, flag) in flags.items():
        index = table.index(name, flag)
        others = [flags[other][1] for other, taken in indices.items() if taken == index]
        # One column may serve as both --step and --memory.
        if others and {flag, *others} != {"--memory", "--step"}:
            raise InputError(
                f"The column {name!r} is given to both {others[0]} and {flag}. Remove one of them."
            )
        indices[role] = index
    return indices


def _seeds(values: pl.Series) -> pl.Series:
    """A seed that is not a whole number, such as a run's name, is hashed to an integer."""
    if values.dtype == pl.Int64:
        return values
    text = values.cast(pl.String)
    names = text.drop_nulls().unique()
    hashes = [int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) for name in names]
    hashed = text.replace_strict(names, hashes, default=None, return_dtype=pl.Int64)
    return text.cast(pl.Int64, strict=False).fill_null(hashed)


def _states(table: Table) -> pl.Expr:
    known = ["diverged", *(state for states in _UNFINISHED.values() for state in states)]
    columns = [
        pl.lit(table.text(index).str.to_lowercase().str.extract(r"^(?:\w+\.)?(\w+)"))
        for index, name in enumerate(table.names)
        if _STATE_COLUMN.fullmatch(name)
    ]
    return pl.coalesce(
        *(pl.when(it.is_in(known)).then(it) for it in columns), pl.lit(None, pl.String)
    )


def _skip_unusable(runs: Runs, indices: dict[str, int]) -> None:
    state, loss, lr = pl.col("state"), pl.col("loss"), pl.col("lr")
    for cause, states in _UNFINISHED.items():
        runs.skip(state.is_in(states), cause)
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


def _refuse_repeats(runs: Runs, table: Table, key: list[str], indices: dict[str, int]) -> None:
    repeated = runs.frame.filter(pl.struct(key).is_duplicated())
    if repeated.is_empty():
        return
    # Each row is compared with the first row that has the same key.
    rows = repeated["row"]
    firsts = repeated.select(pl.col("row").first().over(key))["row"]
    differing = {
        index: differs
        for index, column in enumerate(table.cells)
        if index not in (indices[role] for role in key if role in indices)
        and (differs := column.gather(rows).ne_missing(column.gather(firsts))).any()
    }
    if not differing:
        runs.skip(~pl.struct(key).is_first_distinct(), "exact copy of another")
        return
    example = int(next(iter(differing.values())).arg_true()[0])
    # Columns with few distinct values are named first, since they are the likeliest settings.
    others = sorted(
        differing.keys() - {indices["loss"]}, key=lambda i: table.cells[:, i].n_unique()
    )
    names = ", ".join(table.names[index] for index in others[:_NAMED_COLUMNS])
    names += ", …" * (len(others) > _NAMED_COLUMNS)
    advice = (
        f"They differ in: {names}. Name such a column with --by or --best-over if it is a setting, "
        "with --seed if it numbers repeats, or with --step if it is the step of a log"
        if others
        else "They differ in the loss alone. Add a column that numbers them, and give it to --seed"
    )
    raise InputError(
        f"{table.origin}: {counted(repeated.height, 'row')} repeat an lr within a curve, such as "
        f"{table.unit}s {table.row_ids[firsts[example]]} and {table.row_ids[rows[example]]}. "
        f"{advice}."
    )


def _keep_last_steps(runs: Runs, run: list[str], table: Table) -> None:
    step, rows = pl.col("step"), runs.frame.height
    runs.skip(step < step.max().over(run), "earlier step of a run")
    curve = [role for role in run if role == "memory" or role.startswith("by_")]
    short = runs.frame.filter(step < step.max().over(curve), pl.col("loss").is_not_nan()).height
    # Ray Tune's reader has kept the last rows already.
    if table.unit != "trial" and 2 * runs.frame.height > rows and 2 * short > runs.frame.height:
        raise InputError(
            f"--step: Most lrs of {table.origin} appear at only one step. If the lr follows a "
            "schedule, give --lr the column of the peak lr. If each row is a whole run, leave "
            "out --step."
        )
    if short:
        runs.notes.append(
            f"{counted(short, 'run')} ended at an earlier step than others of the same curve. The "
            "last logged loss is used."
        )
