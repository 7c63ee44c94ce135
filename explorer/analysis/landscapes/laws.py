"""Power laws of one method's optima in several axes, the advice that they give, and its check."""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from explorer.analysis.curves.optima import COMPLEMENT
from explorer.analysis.stats.power_law import Points, PowerLaw, fitted

Row = dict[str, Any]
# The fitted quantities besides the tuned settings.
LR, EDGE, LOW, HIGH = "lr", "edge_lr", "basin_low", "basin_high"
# The advice stays this many decades inside the basin, or a quarter of its width if that is less.
_MARGIN = 0.25
# As a task gets harder, the edge tends to fall faster than its law. So there the advice keeps to
# the basin's middle half, and reaches the middle at this multiple of the nearest value tried.
_MIDDLE_FROM = 4
# These are shares of 1, which a power law would pass.
_SHARE = re.compile(rf"(?i)^{COMPLEMENT}|drop|smoothing|prob|frac|ratio")
_TINY = 1e-12
# The columns of `optima.optima` that a law reads. The first three are those of `Points`.
OPTIMUM = "y", "variance", "side", "zero", "highest"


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
    # For each quantity, an array of (curve, `OPTIMUM`). It is NaN where a curve has none.
    optima: dict[str, np.ndarray]
    least_freedom: int = 1

    @cached_property
    def fits(self) -> dict[str, tuple[PowerLaw, np.ndarray]]:
        """Each quantity that has a law, with the indices of its wild curves."""
        found = {}
        for quantity, values in self.optima.items():
            (known,) = np.nonzero(~np.isnan(values[:, 0]))
            law, is_wild = fitted(Points(self.x[known], *values[known, :3].T), self.least_freedom)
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
        settings = {name: self._setting(name, x) for name in self.tuned}
        return Advice(lr, low, high, settings)

    def _setting(self, name: str, x: np.ndarray) -> float:
        """It is −∞ if 0 was tried, and either won on the nearest curve or is nearest to the law."""
        _, _, side, zero, highest = self.optima[name].T
        nearest = np.where(np.isnan(side), np.inf, np.linalg.norm(self.x - x, axis=1)).argmin()
        value = self.at(name, x)
        has_zero_won = side[nearest] < 0 and not math.isnan(zero[nearest])
        if has_zero_won or value < zero[nearest] + 0.5:
            return -math.inf
        return min(value, np.nanmax(highest)) if self.is_share(name) else value

    def is_share(self, name: str) -> bool:
        return bool(_SHARE.search(name)) and np.nanmax(self.optima[name][:, 4]) <= 0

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
        values, total = json.loads(setting or "{}"), 0.0
        for name, advised in advice.settings.items():
            value = values.get(name.removeprefix(COMPLEMENT))
            if type(value) in (int, float) and not math.isnan(advised):
                value = 1 - value if name.startswith(COMPLEMENT) else value
                total += (math.log10(max(value, _TINY)) - max(advised, math.log10(_TINY))) ** 2
        return total

    distances = {setting: distance(setting) for setting in set(curve["run_settings"])}
    runs = list(zip(curve["run_settings"], curve["run_lrs"], curve["run_losses"], strict=True))
    nearest, best = min(distances.values()), min(curve["run_losses"])
    # Of two runs at one lr, the lower loss comes last and so counts.
    by_loss = sorted(runs, key=lambda run: -run[2])
    losses = {lr: loss for setting, lr, loss in by_loss if distances[setting] == nearest}
    if len(losses) < 2:  # as in a random search
        _, _, loss = min(
            runs, key=lambda run: distances[run[0]] + (math.log10(run[1]) - advice.lr) ** 2
        )
        return float(loss - best)
    lrs, values = np.array(sorted(losses.items())).T
    # Next to an lr that diverged, the loss is that of the nearer lr.
    loss = np.interp(advice.lr, np.log10(lrs), values, math.nan, math.nan)
    if not np.isfinite(loss) and lrs[0] <= 10**advice.lr <= lrs[-1]:
        loss = values[np.abs(np.log10(lrs) - advice.lr).argmin()]
    return float(loss - best)
