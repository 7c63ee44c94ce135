"""Reduces a table to one row for each run, and counts every row that is left out."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from explorer.errors import InputError
from explorer.imports.endings import Runs, mark_endings, skip_totals, skip_unusable, states_of
from explorer.imports.logs import ITERATION, refuse_logged_lr, refuse_schedule
from explorer.imports.numbers import Numbers
from explorer.imports.repeats import without_copies
from explorer.imports.table import Table
from explorer.text.words import counted, listed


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


def read_runs(
    table: Table,
    roles: Roles,
    decimal: str | None,
    empty_diverged: bool = False,
    failed_diverged: bool = False,
) -> Runs:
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
    refuse_logged_lr(table, table.names[indices["lr"]])
    numbers = Numbers(table, list(numeric.values()), indices["lr"], decimal)
    frame = pl.DataFrame(
        {
            role: numbers.required(i, role in ("memory", "step"))
            if role in numeric
            else numbers.typed(i, is_setting=role != "seed")
            for role, i in indices.items()
        }
    ).with_row_index("row")
    frame = frame.with_columns(
        *(
            pl.lit(None, pl.Float64).alias(column)
            for column in ("memory", "initial_loss")
            if column not in indices
        ),
        seed=_seeds(frame["seed"]) if "seed" in indices else pl.lit(None, pl.Int64),
        state=states_of(table),
    ).with_columns(pl.col("lr", "memory").round_sig_figs(10))
    key = [role for role in frame.columns if role not in ("row", "loss", "initial_loss", "state")]
    run = [role for role in key if role != "step"]
    if "step" in indices:  # how a run ended is in its last row
        frame = frame.with_columns(
            pl.col("state").sort_by("step", nulls_last=True).last().over(run)
        )
    runs = Runs(
        frame, Counter(table.skipped), [*table.notes, *_same_numbers(table, frame, indices)]
    )
    same_run = [
        role for role in run if role != "lr" and indices.get(role, -1) != indices.get("step")
    ]
    given = table.names[indices["step"]] if "step" in indices else None
    refuse_schedule(table, frame.drop_nulls("lr"), same_run, given)
    mark_endings(runs, table, given is not None, empty_diverged, failed_diverged)
    skip_totals(runs, table)
    skip_unusable(runs, indices)
    kept = without_copies(runs.frame, table, key, indices)
    runs.skipped += Counter({"exact copy of another": runs.frame.height - kept.height})
    runs.frame = kept
    if given:
        _keep_last_steps(runs, run, table)
    _note_doubts(runs, table, run, indices)
    if runs.frame.is_empty():
        causes = ", ".join(f"{cause} ({count:,})" for cause, count in runs.skipped.items())
        raise InputError(f"Every row of {table.origin} was left out: {causes}.")
    runs.failed = _never_finished(runs, run)
    return runs


def _never_finished(runs: Runs, run: list[str]) -> pl.DataFrame:
    """One row for each failed run that no other row completes.

    A run may crash before it has logged its settings, so a blank counts only in a column where
    some result has one.
    """
    curve = [role for role in run if role == "memory" or role.startswith("by_")]
    filled = [role for role in curve if not runs.frame[role].has_nulls()]
    return (
        runs.failed.filter(True, *(pl.col(role).is_not_null() for role in filled))
        .unique(run, keep="last", maintain_order=True)
        .join(runs.frame, on=run, how="anti", nulls_equal=True, maintain_order="left")
        .with_columns(repeat=0)
    )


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


def _same_numbers(table: Table, frame: pl.DataFrame, indices: dict[str, int]) -> Iterator[str]:
    """Notes on the --by values that are one number here, though they may be versions."""
    numeric = [role for role in indices if role.startswith("by_") and frame[role].dtype.is_float()]
    for role in numeric:
        pairs = pl.DataFrame({"text": table.text(indices[role]), "value": frame[role]}).unique()
        pairs = pairs.filter(pl.col("text").str.contains(r"^\d+\.\d*[1-9]\d*$|^\d{11,}$"))
        if (twins := pairs.filter(pl.col("value").is_duplicated()).sort("value", "text")).height:
            yield (
                f"{table.names[indices[role]]!r} holds numbers, so {twins['text'][0]} and "
                f"{twins['text'][1]} are one setting. If they are not, put a letter before each."
            )


def _seeds(values: pl.Series) -> pl.Series:
    """A seed that is not a whole number, such as a run's name, is hashed to an integer."""
    if values.dtype == pl.Int64:
        return values
    text = values.cast(pl.String)
    names = text.drop_nulls().unique()
    hashes = [int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) for name in names]
    hashed = text.replace_strict(names, hashes, default=None, return_dtype=pl.Int64)
    return text.cast(pl.Int64, strict=False).fill_null(hashed)


def _keep_last_steps(runs: Runs, run: list[str], table: Table) -> None:
    step, rows = pl.col("step"), runs.frame.height
    runs.skip(step < step.max().over(run), "earlier step of a run")
    curve = [role for role in run if role == "memory" or role.startswith("by_")]
    short = runs.frame.filter(step < step.max().over(curve), pl.col("loss").is_not_nan()).height
    is_log = not table.is_of_runs and ITERATION not in table.names
    if is_log and 2 * runs.frame.height > rows and 2 * short > runs.frame.height:
        raise InputError(
            f"--step: Most lrs of {table.origin} appear at only one step. If the lr follows a "
            "schedule, give --lr the column of the peak lr. If each row is a whole run, leave "
            "out --step."
        )


def _note_doubts(runs: Runs, table: Table, run: list[str], indices: dict[str, int]) -> None:
    frame = runs.frame
    if "step" not in indices and table.is_of_runs and "step" in table.names:
        frame = frame.with_columns(step=table.floats("step").gather(frame["row"]))
    if "step" in frame.columns:
        alike = [role for role in run if role not in ("lr", "seed")]
        step = pl.col("step")
        short = frame.filter(pl.col("loss").is_not_nan()).filter(step < step.max().over(alike))[
            "row"
        ]
        if short.len():
            names = listed([f"{table.unit} {line}" for line in table.row_ids.gather(short[:4])])
            runs.notes.append(
                f"{counted(short.len(), 'run')} ended at an earlier step than others of the same "
                f"curve ({names}). The last logged loss is used, so remove any that was cut off."
            )
    if frame.height > 2 and (frame["loss"] == 0).all():
        runs.notes.append(
            "Every loss is 0. If they are a workbook's formulas, open and save it first."
        )
    if (lr := table.names[indices["lr"]]) in table.scheduled:
        runs.notes.append(
            f"{lr!r} follows a schedule, so each run has the highest value that it logged. That "
            "is below its peak lr if the peak fell between two logs."
        )
    if runs.skipped["unfinished"] and table.is_of_runs and "step" in table.names:
        runs.notes.append("To keep runs whose logs stop before their end, give --step step.")
    for index in (indices[role] for role in run if role.startswith("by_")):
        values = table.text(index).drop_nulls().unique().sort()
        if (twins := values.filter(values.str.to_lowercase().is_duplicated())).len():
            runs.notes.append(
                f"{table.names[index]!r} has values that differ only in case, and each is a curve "
                f"of its own: {listed(twins.to_list(), 4)}."
            )
