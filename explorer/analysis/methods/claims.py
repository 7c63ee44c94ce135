"""Everything that a page or a command can state, judged as one family of tests.

A family holds both verdicts of every pair of methods, and every trend. Benjamini and Hochberg's
method keeps the false share of what is stated to 5%. If nothing differs or moves at all, that is a
chance of 5% that anything is stated. Verdicts of equality are adjusted in the same way, but apart,
since many true ones would otherwise lower the bar for a false difference.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import COMPARED, Measures
from explorer.analysis.landscapes.fits import SLOPES, lines
from explorer.analysis.stats.differences import differences
from explorer.analysis.stats.intervals import LEVEL, adjusted

TRENDS = ("width_slope", "edge_exponent")
# The most claims about one landscape: those trends, the best lr's, and its basin's collapse.
CLAIMS_OF_A_LANDSCAPE = len(TRENDS) + 2
_SCHEMA = {
    "landscape_id": pl.String,
    "claim": pl.String,
    "estimate": pl.Float64,
    "p_value": pl.Float64,
}


class Family(NamedTuple):
    pairs: pl.DataFrame
    claims: pl.DataFrame
    tests: int


def trends(curves: pl.DataFrame, measures: Measures, chosen: Collection[str]) -> pl.DataFrame:
    """A row for each trend that can be tested. `curves` is as in `fits.lines`.

    The best lr's trend is tested only on the `chosen` landscapes, whose axis makes no task harder.
    """
    rows = []
    for trend in (*TRENDS, "best_lr_exponent"):
        own = curves if trend in TRENDS else curves.filter(pl.col("landscape_id").is_in(chosen))
        for key, line in lines(own, measures, SLOPES[trend]).items():
            if len(line.resamples):
                slope, spread = line.slope()
                rows.append((key, trend, slope, float(spread.p_value(round(slope, 6)))))
    return pl.concat([pl.DataFrame(rows, _SCHEMA, orient="row"), _collapses(curves, measures)])


def _collapses(curves: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """Where the last curve has no basin, test its width against that of the first that has one."""
    curves = curves.drop_nulls("basin_width").sort("at").with_row_index()
    index, learned = pl.col("index"), pl.col("learned")
    ends = (
        curves.group_by("landscape_id", maintain_order=True)
        .agg(first=index.filter(learned).first(), last=index.last(), is_closed=~learned.last())
        .filter("is_closed", pl.col("first").is_not_null())
    )
    widths = measures.estimates("basin_width", curves)
    first, last = ends["first"].to_numpy(), ends["last"].to_numpy()
    return ends.select(
        "landscape_id",
        claim=pl.lit("collapse"),
        estimate=pl.Series(-widths.value[first]),
        p_value=pl.Series(differences(widths, first, last).p_value),
    ).drop_nans("p_value")


def judged(pairs: pl.DataFrame, claims: pl.DataFrame, other_tests: int = 0) -> Family:
    """Adjust the p-values of `comparison.tested_pairs` and of `trends`.

    `other_tests` belong to the family too, and are taken to have found nothing.
    """

    def adjusted_parts(parts: list[pl.Series]) -> list[pl.Series]:
        p_values = np.concatenate([part.to_numpy() for part in parts])
        found = adjusted(p_values, (~np.isnan(p_values)).sum() + other_tests)
        split = np.split(found, np.cumsum([len(part) for part in parts])[:-1])
        return [
            pl.Series(part.name, own, nan_to_null=True)
            for part, own in zip(parts, split, strict=True)
        ]

    *of_pairs, of_claims = adjusted_parts(
        [*(pairs[f"{name}_p"] for name in COMPARED), claims["p_value"]]
    )
    of_equality = adjusted_parts([pairs[f"{name}_equal_p"] for name in COMPARED])
    return Family(
        pairs.with_columns(*of_pairs, *of_equality),
        claims.with_columns(adjusted_p_value=of_claims, is_clear=of_claims < LEVEL),
        sum(part.count() for part in (*of_pairs, of_claims)) + other_tests,
    )
