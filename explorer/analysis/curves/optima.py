"""Each curve's best value of the lr and of each numeric setting that was tuned beside it."""

import json

import numpy as np
import polars as pl

from explorer.analysis.stats.vertex import vertices

SCHEMA = pl.Schema(
    {"curve_id": pl.String(), "quantity": pl.String()}
    | dict.fromkeys(["y", "variance"], pl.Float64())
    | {"side": pl.Int64(), "is_enclosed": pl.Boolean()}
)


def optima(runs: pl.DataFrame) -> pl.DataFrame:
    """A row of `SCHEMA` for each curve and quantity that has two values and a finite loss.

    `runs` has `curve_id`, `quantity`, `value` and `loss`. Each value counts by its lowest loss, so
    every other setting is at its best there. `y` is the optimum's log10, and `side` is 1 or −1 if
    the highest or the lowest value did best, which makes `y` a bound.
    """
    keys, value, loss = ["curve_id", "quantity"], pl.col("value"), pl.col("loss")
    profiles = (
        runs.lazy()
        .drop_nulls(["value", "loss"])
        .filter(value.min().over(keys) >= 0, value.max().over(keys) > 0)
        # Zero has no logarithm, so it stands a decade below the other values.
        .with_columns(value.clip(value.filter(value > 0).min().over(keys) / 10).log10())
        .group_by(*keys, "value")
        .agg(loss.min())
        .sort(*keys, "value")
        .group_by(keys, maintain_order=True)
        .agg(value, loss, count=pl.len())
        .filter(pl.col("count") > 1, loss.list.min().is_finite())
        .collect()
    )
    parts = [pl.DataFrame(schema=SCHEMA)]
    for (count,), alike in profiles.group_by("count", maintain_order=True):
        x, y = (alike[name].explode().to_numpy().reshape(-1, count) for name in ("value", "loss"))
        place, variance, is_enclosed = vertices(x, y)
        side = (y.argmin(1) == count - 1).astype(np.int64) - (y.argmin(1) == 0)
        parts.append(
            alike.select(keys).with_columns(
                y=place, variance=variance, side=side, is_enclosed=is_enclosed
            )
        )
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
