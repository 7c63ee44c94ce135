"""The differences between two methods on the same task and memory, with their intervals."""

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import IS_OPEN, Measures
from explorer.analysis.stats.intervals import Spread, interval
from explorer.analysis.stats.sequential import UNCLEAR
from explorer.errors import InputError

MAX_PAIRS = 1_000_000
UNKNOWN = "too few seeds"
_CHUNK = 20_000
_CARRIED = ("curve_id", "method_label", "basin_width", "best_loss", "column")
_PRIVATE = ("order", "basin_width_grid", "is_open", "column", "replicates", "loss_range")


def comparison(curves: pl.DataFrame, measures: Measures, shared: list[str]) -> pl.DataFrame:
    """A row for each pair of curves that agree in the `shared` columns, in the order of `curves`.

    Differences are a − b, in the units given. Curves with the same seeds are resampled together,
    so a seed that is hard for both methods counts against neither.
    """
    sides = curves.drop_nulls("best_loss").select(
        *shared,
        *_CARRIED,
        "basin_width_grid",
        "replicates",
        "sign",
        loss_range=pl.col("most_loss") - pl.col("least_loss"),
        order=pl.int_range(pl.len()),
        is_open=IS_OPEN,
    )
    sizes = sides.group_by(*shared, "sign").len()["len"].cast(pl.Int64)
    if (count := (sizes * (sizes - 1) // 2).sum()) > MAX_PAIRS:
        raise InputError(
            f"`comparison` would have {count:,} rows, over the limit of {MAX_PAIRS:,}. "
            "Choose fewer methods with --where."
        )
    a, b = (
        sides.rename({name: f"{name}_{side}" for name in {*_CARRIED, *_PRIVATE}}) for side in "ab"
    )
    pairs = (
        a.join(b, on=[*shared, "sign"], nulls_equal=True)
        .filter(pl.col("order_a") < pl.col("order_b"))
        .sort("order_a", "order_b")
    )
    parts = [_compared(part, measures) for part in pairs.iter_slices(_CHUNK)]
    return pl.concat(parts or [_compared(pairs, measures)]).drop(
        "sign", *(f"{name}_{side}" for name in _PRIVATE for side in "ab")
    )


def _compared(pairs: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    sign = pl.col("sign")
    pairs = pairs.with_columns(pl.col("best_loss_a", "best_loss_b") * sign)
    grid = (pairs["basin_width_grid_a"] + pairs["basin_width_grid_b"]).to_numpy()
    pairs = pairs.with_columns(
        *_difference(pairs, measures, "basin_width", grid, np.ones(pairs.height)),
        *_difference(
            pairs, measures, "best_loss", np.zeros(pairs.height), pairs["sign"].to_numpy()
        ),
    )
    loss_range = pl.col("loss_range_a")
    pairs = pairs.with_columns(
        # A difference cannot exceed the metric's range, unless one method diverged.
        pl.col("best_loss_difference_lower", "best_loss_difference_upper").clip(
            pl.min_horizontal(-loss_range, "best_loss_difference"),
            pl.max_horizontal(loss_range, "best_loss_difference"),
        ),
        # An open basin may be wider than it looks by any amount.
        basin_width_difference_lower=pl.when(~pl.col("is_open_b")).then(
            "basin_width_difference_lower"
        ),
        basin_width_difference_upper=pl.when(~pl.col("is_open_a")).then(
            "basin_width_difference_upper"
        ),
    )
    return pairs.with_columns(
        basin_width_verdict=_verdict("basin_width", pl.lit(1), "wider"),
        best_loss_verdict=_verdict("best_loss", -sign, "better"),
    )


def _difference(
    pairs: pl.DataFrame, measures: Measures, name: str, grid: np.ndarray, sign: np.ndarray
) -> list[pl.Series]:
    known = (pairs["column_a"].is_not_null() & pairs["column_b"].is_not_null()).to_numpy()
    a, b = (pairs[f"column_{side}"].filter(known).to_numpy() for side in "ab")
    estimate = (pairs[f"{name}_a"] - pairs[f"{name}_b"]).to_numpy()
    lower, upper = np.full((2, pairs.height), np.nan)
    with np.errstate(invalid="ignore"):
        resampled = (measures.resamples[name][:, a] - measures.resamples[name][:, b]) * sign[known]
    seeds = np.minimum(*(pairs[f"replicates_{side}"].to_numpy() for side in "ab"))[known]
    spread = Spread.of_difference(resampled, seeds, grid[known])
    lower[known], upper[known] = interval(estimate[known], resampled, spread)
    # One side diverged at every lr, in every resample.
    certain = known.copy()
    certain[known] = np.isinf(estimate[known]) & (resampled == estimate[known]).all(0)
    lower[certain] = upper[certain] = estimate[certain]
    ends = {"": estimate, "_lower": lower, "_upper": upper}
    return [pl.Series(f"{name}_difference{end}", v, nan_to_null=True) for end, v in ends.items()]


def _verdict(name: str, wanted: pl.Expr, word: str) -> pl.Expr:
    lower, upper = pl.col(f"{name}_difference_lower"), pl.col(f"{name}_difference_upper")
    leader = pl.when(lower > 0).then(wanted).when(upper < 0).then(-wanted)
    return (
        pl.when(pl.col("column_a").is_null() | pl.col("column_b").is_null())
        .then(pl.lit(UNKNOWN))
        .when(leader > 0)
        .then(pl.lit(f"a is {word}"))
        .when(leader < 0)
        .then(pl.lit(f"b is {word}"))
        .otherwise(pl.lit(UNCLEAR))
    )
