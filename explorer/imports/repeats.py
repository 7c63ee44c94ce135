"""Rows that repeat an lr within a curve: copies, chance hits of a random search, or a mistake."""

import polars as pl

from explorer.analysis.curves.spellings import spellings
from explorer.errors import InputError
from explorer.imports.binning import is_random
from explorer.imports.table import Table
from explorer.text.words import counted, listed


def without_copies(
    runs: pl.DataFrame, table: Table, key: list[str], indices: dict[str, int]
) -> pl.DataFrame:
    """Drop exact copies, and refuse other repeats. `key` names what should identify a row.

    A random search may draw one lr twice, so there the column `repeat` numbers such rows.
    """
    content = table.cells.drop(str(indices[part]) for part in key if part in indices)
    runs = runs.with_columns(content=content.hash_rows().gather(runs["row"]), repeat=0)
    runs = runs.filter(pl.struct(*key, "content").is_first_distinct()).drop("content")
    curve = [role for role in key if role == "memory" or role.startswith("by_")]
    others = [role for role in key if role != "lr"]
    runs = runs.with_columns(same=spellings(runs, curve))
    is_repeat = pl.struct(key).is_duplicated()
    is_near = pl.struct(*others, "same").is_duplicated()
    parts = [runs.filter(~is_near.any().over(curve))]
    for own in runs.filter(is_near.any().over(curve)).partition_by(curve):
        is_drawn = (
            "step" not in key
            and own.select(~pl.struct(key).is_first_distinct()).mean().item() < 0.4
        )
        if is_drawn and is_random(own["same"].to_numpy()):
            parts.append(own.with_columns(repeat=pl.int_range(pl.len(), dtype=pl.Int32).over(key)))
        # One pair of close lrs may be meant, but a grid that is there twice lacks a column.
        elif own.filter(is_repeat).height or own.filter(is_near)["same"].n_unique() > 1:
            raise _refusal(runs.filter(is_near), table, [*others, "same"], indices)
        else:
            parts.append(own)
    return pl.concat(parts).sort("row").drop("same")


def _refusal(
    repeated: pl.DataFrame, table: Table, key: list[str], indices: dict[str, int]
) -> InputError:
    # Each row is compared with the first row that has the same key.
    rows = repeated["row"]
    firsts = repeated.select(pl.col("row").first().over(key))["row"]
    named = {indices[role] for role in (*key, "lr", "loss") if role in indices}
    others = [
        index
        for index, column in enumerate(table.cells)
        if index not in named and column.gather(rows).ne_missing(column.gather(firsts)).any()
    ]
    # Columns with few distinct values are named first, since they are the likeliest settings.
    others.sort(key=lambda index: table.cells[:, index].n_unique())
    advice = (
        f"They differ in: {listed([table.names[index] for index in others], 12, ', ')}. Name such "
        "a column with --by or --best-over if it is a setting, with --seed if it numbers repeats, "
        "or with --step if it is the step of a log"
        if others
        else "They differ in the loss alone. Add a column that numbers them, and give it to --seed"
    )
    for index in (indices[role] for role in key if role.startswith(("by_", "over_"))):
        if (text := table.text(index)).gather(rows).ne_missing(text.gather(firsts)).any():
            advice += (
                f". {table.names[index]!r} spells one value in several ways. If those are "
                "different settings, put a letter before each"
            )
    example = int((rows != firsts).arg_true()[0])
    return InputError(
        f"{table.origin}: {counted(repeated.height, 'row')} repeat an lr within a curve, such as "
        f"{table.unit}s {table.row_ids[firsts[example]]} and {table.row_ids[rows[example]]}. "
        f"{advice}."
    )
