"""Power laws of one method's optima in several axes, the advice that they give, and its check."""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from explorer.analysis.stats.power_law import Points, PowerLaw, fitted

Row = dict[str, Any]
# The fitted quantities besides the tuned settings.
LR, EDGE, LOW, HIGH = "lr", "edge_lr", "basin_low", "basin_high"
# The advice stays this many decades inside the basin, or a quarter of its width if that is less.
_MARGIN = 0.25
# As a task gets harder, the edge tends to fall faster than its law. So there the advice keeps to
# the basin's middle half, and reaches the middle at this multiple of the nearest value tried.
_MIDDLE_FROM = 4
# These stay below 1, which a power law would pass.
_BOUNDED = ("momentum", "beta", "alpha")


class Advice(NamedTuple):
    """In decades. An end of the basin that has no law is NaN."""

    lr: float
    low: float
    high: float
    settings: dict[str, float]


class Check(NamedTuple):
    """How the advice does at an axis's largest value, if the laws are fitted without that."""

    holdout_at: float | None = None
    holdout_error: float | None = None
    holdout_regret: float | None = None
    holdout_in_basin: bool | None = None


@dataclass(frozen=True)
class Laws:
    # The names of the axes, and whether each makes a task with a target harder.
    axes: list[str]
    is_harder: np.ndarray
    # Its curves' rows of `Curves.frame`, and (curve, axis) logarithms of their places.
    curves: list[Row]
    x: np.ndarray
    # For each quantity, (curve, 3): y, variance and side, as in `Points`. NaN where it has none.
    optima: dict[str, np.ndarray]
    least_freedom: int = 1

    @cached_property
    def fits(self) -> dict[str, tuple[PowerLaw, np.ndarray]]:
        """Each quantity that has a law, with the indices of its wild curves."""
        found = {}
        for quantity, values in self.optima.items():
            (known,) = np.nonzero(~np.isnan(values[:, 0]))
            law, is_wild = fitted(Points(self.x[known], *values[known].T), self.least_freedom)
            if law:
                found[quantity] = law, known[is_wild]
        return found

    @property
    def tuned(self) -> list[str]:
        return [name for name in self.optima if name not in (LR, EDGE, LOW, HIGH)]

    @cached_property
    def has_optimum(self) -> np.ndarray:
        return self.optima[LR][:, 2] == 0

    def at(self, quantity: str, x: np.ndarray) -> float:
        """NaN unless the quantity has a law that reaches x."""
        law = self.fits[quantity][0] if quantity in self.fits else None
        return float(law.at(x)) if law and law.reaches(x) else math.nan

    def beyond(self, x: np.ndarray) -> np.ndarray:
        """How many decades x lies outside the curves that have an optimum, along each axis."""
        known = self.x[self.has_optimum]
        return np.maximum(x - known.max(0), known.min(0) - x).clip(0)

    def advice(self, x: np.ndarray) -> Advice:
        lr, low, high = (self.at(quantity, x) for quantity in (LR, LOW, HIGH))
        margin = float(np.fmin(_MARGIN, (high - low) / 4))
        if self.is_harder.any() and high > low:
            doubt = min(self.beyond(x)[self.is_harder].max() / math.log10(_MIDDLE_FROM), 1)
            margin = (1 + doubt) / 4 * (high - low)
        top = high if math.isfinite(high) else self.at(EDGE, x)
        if not (high <= low or math.isnan(lr)):
            lr = float(np.fmin(np.fmax(lr, low + margin), top - margin))
        settings = {name: min(self.at(name, x), self.limit(name)) for name in self.tuned}
        return Advice(lr, low, high, settings)

    def limit(self, setting: str) -> float:
        highest = float(np.nanmax(self.optima[setting][:, 0]))
        is_bounded = highest < 0 and any(word in setting.lower() for word in _BOUNDED)
        return highest if is_bounded else math.inf

    def check(self, axis: int) -> Check:
        largest = self.x[self.has_optimum, axis].max()
        (kept,) = np.nonzero(self.x[:, axis] < largest)
        smaller = replace(
            self,
            curves=[self.curves[index] for index in kept],
            x=self.x[kept],
            optima={
                quantity: values[kept]
                for quantity, values in self.optima.items()
                if quantity == LR or not np.isnan(values[kept]).all()
            },
            least_freedom=0,
        )
        errors, regrets, inside = [], [], []
        for index in np.flatnonzero(self.has_optimum & (self.x[:, axis] == largest)):
            if math.isnan(smaller.at(LR, self.x[index])):
                continue
            curve, advice = self.curves[index], smaller.advice(self.x[index])
            errors.append(advice.lr - self.optima[LR][index, 0])
            regrets.append(_regret(curve, advice))
            if curve[LOW] is not None:
                inside.append(curve[LOW] <= 10**advice.lr <= curve[HIGH])
        if not errors:
            return Check()
        at = float(f"{10**largest:.10g}")
        return Check(at, fmean(errors), fmean(regrets), all(inside) if inside else None)


def _regret(curve: Row, advice: Advice) -> float:
    """The loss at the advice less the curve's lowest. It is NaN beyond the lrs that were run.

    The loss is that at the nearest settings that were run, interpolated in log lr.
    """

    def distance(setting: str | None) -> float:
        values = json.loads(setting or "{}")
        return sum(
            (math.log10(max(values[name], 1e-12)) - advised) ** 2
            for name, advised in advice.settings.items()
            if type(values.get(name)) in (int, float) and not math.isnan(advised)
        )

    distances = {setting: distance(setting) for setting in set(curve["run_settings"])}
    nearest, losses = min(distances.values()), dict[float, float]()
    for setting, lr, loss in zip(
        curve["run_settings"], curve["run_lrs"], curve["run_losses"], strict=True
    ):
        if distances[setting] == nearest:
            losses[lr] = min(loss, losses.get(lr, math.inf))
    lrs, values = np.array(sorted(losses.items())).T
    # Next to an lr that diverged, the loss is that of the nearer lr.
    loss = np.interp(advice.lr, np.log10(lrs), values, math.nan, math.nan)
    if not np.isfinite(loss) and lrs[0] <= 10**advice.lr <= lrs[-1]:
        loss = values[np.abs(np.log10(lrs) - advice.lr).argmin()]
    return float(loss - min(curve["run_losses"]))
