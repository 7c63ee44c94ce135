"""Each curve's best value of the lr and of each numeric setting that was tuned beside it."""

import json

import numpy as np
import polars as pl

from explorer.analysis.stats.vertex import vertices

# A momentum acts through its distance from 1, so the quantity for `beta2` is `1-beta2`.
COMPLEMENT = "1-"
_DECAY_RATE = r"(?i)momentum|beta|alpha|gamma|(^|[^a-z])(ema|b\d$)"
SCHEMA = pl.Schema(
    {"curve_id": pl.String(), "quantity": pl.String()}
    | dict.fromkeys(["y", "variance", "zero", "highest"], pl.Float64())
    | {"side": pl.Int64(), "is_enclosed": pl.Boolean()}
)


def optima(runs: pl.DataFrame) -> pl.DataFrame:
    """A row of `SCHEMA` for each curve and quantity that has two values and a finite loss.

    `runs` has `curve_id`, `quantity`, `value` and `loss`. Each value counts by its lowest loss, so
    every other setting is at its best there. `y` is the optimum's log10, and `side` is 1 or −1 if
    the highest or the lowest value did best, which makes `y` a bound. `highest` is the highest
    value's log10, and `zero` is where a value of 0 stands, if there is one.
    """
    keys, value, loss = ["curve_id", "quantity"], pl.col("value"), pl.col("loss")
    name, top = pl.col("quantity"), value.max().over("quantity")
    is_near_one = name.str.contains(_DECAY_RATE) & top.is_between(0.8, 1)
    profiles = (
        runs.lazy()
        .drop_nulls(["value", "loss"])
        .with_columns(
            quantity=pl.when(is_near_one).then(COMPLEMENT + name).otherwise(name),
            value=pl.when(is_near_one).then(1 - value).otherwise(value),
        )
        .filter(value.min().over(keys) >= 0, value.max().over(keys) > 0)
        # Zero has no logarithm, so it stands a decade below the other values.
        .with_columns(zero=(value.filter(value > 0).min() / 10).log10().over(keys))
        .with_columns(value.log10().clip("zero"), zero=pl.when(value == 0).then("zero"))
        .group_by(*keys, "value")
        .agg(loss.min(), pl.min("zero"))
        .sort(*keys, "value")
        .group_by(keys, maintain_order=True)
        .agg(value, loss, pl.min("zero"), highest=value.max(), count=pl.len())
        .filter(pl.col("count") > 1, loss.list.min().is_finite())
        .collect()
    )
    parts = [pl.DataFrame(schema=SCHEMA)]
    for (count,), alike in profiles.group_by("count", maintain_order=True):
        x, y = (alike[name].explode().to_numpy().reshape(-1, count) for name in ("value", "loss"))
        place, variance, is_enclosed = vertices(x, y)
        side = (y.argmin(1) == count - 1).astype(np.int64) - (y.argmin(1) == 0)
        fitted = alike.with_columns(y=place, variance=variance, side=side, is_enclosed=is_enclosed)
        parts.append(fitted.select(SCHEMA.names()))
    return pl.concat(parts)


def numeric_settings(texts: pl.Series) -> pl.DataFrame:
    """Unpack distinct JSON `setting`s into a row for each `quantity` that has a numeric `value`."""
    rows = [
        (text, name, float(value))
        for text in texts.drop_nulls().unique(maintain_order=True)
        for name, value in json.loads(text).items()
        if type(value) in (int, float)
    ]
    schema = {"setting": pl.String, "quantity": pl.String, "value": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
