"""Finds imported lrs that differ only by rounding, such as 0.0156 and 0.01562."""

from collections.abc import Sequence

import polars as pl

# Rounding up, down or to even moves an lr of three digits or more by less than this share.
_SAME = 2e-3


def spellings(rows: pl.DataFrame, curve: Sequence[str]) -> pl.Series:
    """For each row, the lowest lr of its curve that is the same number rounded another way.

    Two lrs are the same if the shorter, taken to have two digits or more, is a rounding of the
    longer, and if they are much nearer to each other than to the curve's other lrs.
    """
    keys, lr = list(curve) or ["_one"], pl.col("lr")
    rows = rows.select(*curve, "lr", _one=0)
    digits = pl.coalesce(pl.when(lr.round_sig_figs(n) == lr).then(n) for n in range(2, 10))
    error = 0.5 * 10.0 ** ((lr.log10() + 1e-9).floor() + 1 - digits.fill_null(10))
    gap, before = lr.diff().over(keys), pl.col("error").shift().over(keys)
    is_rounding = (before != pl.col("error")) & (gap <= 1.0001 * pl.max_horizontal(before, "error"))
    span = lr.max().over("group") - lr.min().over("group")
    room = pl.min_horizontal(
        pl.col("gap").first().over("group"), pl.col("next_gap").last().over("group"), lr
    )
    lrs = (
        rows.unique()
        .sort(*keys, "lr")
        .with_columns(error=error)
        .with_columns(
            gap=gap,
            next_gap=gap.shift(-1),
            group=(~(is_rounding | (gap <= _SAME * lr)).fill_null(False)).cum_sum(),
        )
        .with_columns(same=pl.when(4 * span < room).then(lr.min().over("group")).otherwise(lr))
    )
    return rows.join(lrs, on=rows.columns, nulls_equal=True, maintain_order="left")["same"]
