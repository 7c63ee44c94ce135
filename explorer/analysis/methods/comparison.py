"""The differences between two methods on the same task and memory, and their verdicts."""

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import COMPARED, Measures
from explorer.analysis.stats.differences import LOSS_MARGIN, OBSTACLES, WIDTH_MARGIN, differences
from explorer.analysis.stats.intervals import LEVEL, with_bounds

MAX_PAIRS = 1_000_000
UNCLEAR, UNKNOWN, NO_RESULT = "no clear difference", "too few seeds", "no result"
# For each measure: a leads, b leads, and they are equal.
VERDICTS = {
    "best_loss": ("a is better", "b is better", f"equal within {LOSS_MARGIN:.0%}"),
    "basin_width": ("a is wider", "b is wider", f"equal within {WIDTH_MARGIN} decades"),
}
_MOST_ADVISED_SEEDS = 1000
_SIDED = ("curve_id", "method_label", "basin_width", "best_loss")


def count_pairs(curves: pl.DataFrame) -> int:
    sizes = curves.group_by("contest", "sign").len()["len"].cast(pl.Int64)
    return int((sizes * (sizes - 1) // 2).sum())


def tested_pairs(curves: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """A row for each two curves of a contest, with their indices `a` < `b` and each measure's test.

    `curves` has rows of `measures.frame`, with `contest`, `problem` and `sign`. Curves with the
    same seeds are resampled together, so a seed that is hard for both counts against neither.
    """
    a, b = (curves.select("contest", "sign").with_row_index(side) for side in "ab")
    pairs = a.join(b, on=["contest", "sign"]).filter(pl.col("a") < pl.col("b")).sort("a", "b")
    columns: dict[str, np.ndarray] = {}
    for name in COMPARED:
        estimates = measures.estimates(name, curves)
        found = differences(estimates, pairs["a"].to_numpy(), pairs["b"].to_numpy())
        columns |= {
            f"{name}_difference_lower": found.lower,
            f"{name}_difference_upper": found.upper,
            f"{name}_p": found.p_value,
            f"{name}_equal_p": found.equal_p_value,
            f"{name}_seeds": found.seeds,
            f"{name}_seeds_to_settle": found.seeds_to_settle,
            f"{name}_obstacle": found.obstacle,
        }
    return pairs.hstack(pl.DataFrame(columns, nan_to_null=True))


def is_settled(name: str) -> pl.Expr:
    """Whether a pair has a verdict on this measure, once `claims.judged` has adjusted its tests."""
    return (pl.min_horizontal(f"{name}_p", f"{name}_equal_p") < LEVEL).fill_null(False)


def comparison(pairs: pl.DataFrame, curves: pl.DataFrame, shared: list[str]) -> pl.DataFrame:
    """The public table, from the judged `pairs` of these `curves`. Differences are a − b."""
    sides = curves.select(
        *_SIDED, "has_result", loss_range=pl.col("most_loss") - pl.col("least_loss")
    )
    rows = pl.concat(
        [
            curves.select(shared)[pairs["a"]],
            *(sides[pairs[side]].select(pl.all().name.suffix(f"_{side}")) for side in "ab"),
            pairs.drop("a", "b", "contest"),
        ],
        how="horizontal",
    )
    rows = rows.with_columns(column for name in COMPARED for column in _outcome(name))
    # Scores were negated, so that lower is better.
    sign, loss_range = pl.col("sign"), pl.col("loss_range_a")
    lower, upper = pl.col("best_loss_difference_lower"), pl.col("best_loss_difference_upper")
    rows = rows.with_columns(
        pl.col("best_loss_a", "best_loss_b") * sign,
        best_loss_difference_lower=pl.when(sign > 0).then(lower).otherwise(0 - upper),
        best_loss_difference_upper=pl.when(sign > 0).then(upper).otherwise(0 - lower),
    ).with_columns(
        (pl.col(f"{name}_a") - pl.col(f"{name}_b")).fill_nan(None).alias(f"{name}_difference")
        for name in COMPARED
    )
    width_bounds = pl.col(with_bounds("basin_width_difference")[1:])
    return rows.with_columns(
        # A difference cannot exceed the metric's range, unless one method diverged.
        pl.col(with_bounds("best_loss_difference")[1:]).clip(
            pl.min_horizontal(-loss_range, "best_loss_difference"),
            pl.max_horizontal(loss_range, "best_loss_difference"),
        ),
        # An open basin may be wider than it looks by any amount.
        pl.when(width_bounds.is_finite()).then(width_bounds),
    ).select(
        *shared,
        *(f"{name}_{side}" for side in "ab" for name in _SIDED),
        *with_bounds("basin_width_difference", "best_loss_difference"),
        *("basin_width_verdict", "best_loss_verdict"),
        *(f"{name}_{end}" for name in COMPARED for end in ("p", "seeds", "seeds_to_settle")),
        obstacle="basin_width_obstacle",
    )


def _outcome(name: str) -> list[pl.Expr]:
    """The verdict on one measure and, if it is unclear, what would settle it."""
    a_leads, b_leads, equal = map(pl.lit, VERDICTS[name])
    is_a_higher, p = pl.col(f"{name}_a") > pl.col(f"{name}_b"), pl.col(f"{name}_p")
    leader = pl.when(is_a_higher == (name == "basin_width")).then(a_leads).otherwise(b_leads)
    verdict = (
        pl.when(~(pl.col("has_result_a") & pl.col("has_result_b")))
        .then(pl.lit(NO_RESULT))
        .when(p.is_null())
        .then(pl.lit(UNKNOWN))
        .when(p < LEVEL)
        .then(leader)
        .when(is_settled(name))
        .then(equal)
        .otherwise(pl.lit(UNCLEAR))
    )
    seeds, obstacle = pl.col(f"{name}_seeds_to_settle"), pl.col(f"{name}_obstacle")
    is_unclear = verdict == UNCLEAR
    is_advised = is_unclear & (obstacle == 0) & (seeds <= _MOST_ADVISED_SEEDS)
    reasons = obstacle.replace_strict(dict(enumerate(OBSTACLES)), return_dtype=pl.String)
    return [
        verdict.alias(f"{name}_verdict"),
        pl.when(is_advised).then(seeds).cast(pl.Int64),
        pl.when(is_unclear).then(reasons),
    ]


def from_both_sides(pairs: pl.DataFrame) -> pl.DataFrame:
    """Each row of the public table twice, the second time with a and b swapped."""
    swapped = {f"{name}_{x}": pl.col(f"{name}_{y}") for name in _SIDED for x, y in ("ab", "ba")}
    for name, (a_leads, b_leads, _) in VERDICTS.items():
        difference, lower, upper = with_bounds(f"{name}_difference")
        swapped |= {
            f"{name}_verdict": pl.col(f"{name}_verdict").replace(
                {a_leads: b_leads, b_leads: a_leads}
            ),
            difference: 0 - pl.col(difference),
            lower: 0 - pl.col(upper),
            upper: 0 - pl.col(lower),
        }
    return pl.concat([pairs, pairs.with_columns(**swapped)])
