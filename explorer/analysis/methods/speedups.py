"""How much larger a budget one method needs to reach another's tuned loss.

Losses part-way through a decaying schedule do not compare, so each budget is a curve of its own,
tuned apart. As in Wen et al. 2025 (arXiv:2509.02046), a method's tuned loss is taken to fall as
a·D^−β + c with the budget D. Only β comes from a fit to all the budgets. Between two neighbouring
ones, a and c are those that pass through both, so a poor fit cannot move the answer out of its gap.
"""

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import Measures
from explorer.analysis.stats.differences import Estimates
from explorer.analysis.stats.intervals import Spread, central_range, interval

# The first is nearly a line against log D, which is taken for two budgets or a concave curve.
_EXPONENTS = np.append(1e-3, np.linspace(0.02, 3, 150))
_SCHEMA = (
    dict.fromkeys(["a", "b"], pl.Int64())
    | dict.fromkeys(["speedup", "speedup_lower", "speedup_upper"], pl.Float64())
    | {"is_extrapolated": pl.Boolean()}
)


def speedups(curves: pl.DataFrame, measures: Measures, problem: list[str]) -> pl.DataFrame:
    """A row for each curve `a` and each other landscape with two budgets, whose first curve is `b`.

    Both index `curves`, which has rows of `measures.frame` with the budget as `at`. Rivals agree in
    the columns `problem`.
    """
    losses, parts = measures.estimates("best_loss", curves), [pl.DataFrame(schema=_SCHEMA)]
    usable = curves.with_row_index().filter(pl.col("best_loss").is_finite(), pl.col("at") > 0)
    budgets = np.log(curves["at"].clip(1e-300).to_numpy())
    for rivals in usable.partition_by(*problem, "sign"):
        for own in rivals.sort("at").partition_by("landscape_id"):
            others = rivals.filter(pl.col("landscape_id") != own["landscape_id"][0])
            if own.height > 1 and others.height:
                a, b = others["index"].to_numpy(), own["index"].to_numpy()
                parts.append(_against(losses, budgets, a, b))
    return pl.concat(parts).sort("a", "b")


@np.errstate(all="ignore")
def _against(losses: Estimates, budgets: np.ndarray, a: np.ndarray, b: np.ndarray) -> pl.DataFrame:
    draws = np.vstack([losses.value, losses.resamples]).clip(max=1e30)
    found = _needed(budgets[b], draws[:, b], draws[:, a]) - budgets[a]
    # What the lr grids may hide of either side's loss moves the answer too.
    hidden = np.sqrt(losses.grid_variance[a] + losses.grid_variance[b].mean())
    moved = _needed(budgets[b], draws[:1, b], draws[:1, a] + hidden)[0] - budgets[a]
    spread = Spread.of(
        found[1:],
        np.minimum(losses.seeds[a], losses.seeds[b].min()),
        losses.is_sequential[a] | losses.is_sequential[b].any(),
        np.nan_to_num(moved - found[0], posinf=0, neginf=0) ** 2,
    )
    bounds = np.where(
        np.isfinite(found[0]), interval(found[0], found[1:], spread), central_range(found[1:])
    )
    bounds = np.where(losses.can_be_tested[a] & losses.can_be_tested[b].all(), bounds, np.nan)
    # A curve that never falls does not show how much less would have done.
    ratios = np.where(found[0] == -np.inf, np.nan, np.exp([found[0], *bounds]))
    is_beyond = (losses.value[a] > losses.value[b[0]]) | (losses.value[a] < losses.value[b].min())
    columns = a, np.full(len(a), b[0]), *ratios, is_beyond
    return pl.DataFrame(dict(zip(_SCHEMA, columns, strict=True)), _SCHEMA, nan_to_null=True)


def _needed(budgets: np.ndarray, losses: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The ln D at which (draw, budget) losses first reach (draw, any) others; ∞ if they never do.

    `budgets` has each ln D, in rising order.
    """
    losses = np.minimum.accumulate(losses, 1)
    # The loss is a line against u = (1 − D^−β)/β, with D in units of the first budget.
    scales = -np.expm1(-_EXPONENTS[:, None] * (budgets - budgets[0])) / _EXPONENTS[:, None]
    centred = scales - scales.mean(1, keepdims=True)
    fits = -losses @ (centred / np.linalg.norm(centred, axis=1, keepdims=True)).T
    best = fits.argmax(1) * (len(budgets) > 2)
    exponent, u = _EXPONENTS[best, None], scales[best]
    after = (losses[:, None] > wanted[..., None]).sum(-1).clip(1, len(budgets) - 1)
    # A level first gap gives no slope to go back along, so it reaches to the first lower loss.
    before, first_fall = after - 1, (losses < losses[:, :1]).argmax(1)[:, None]
    after = np.maximum(after, first_fall * (wanted > losses[:, :1]))
    (u_low, u_high), (high, low) = (
        [np.take_along_axis(values, at, 1) for at in (before, after)] for values in (u, losses)
    )
    reached = u_low + np.where(wanted == high, 0, (high - wanted) / (high - low)) * (u_high - u_low)
    return budgets[0] - np.log1p(-np.minimum(exponent * reached, 1)) / exponent
