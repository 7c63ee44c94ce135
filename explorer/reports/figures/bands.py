"""The heat map's colours: blue if a loss meets its curve's target, and warm if it does not."""

import math

from explorer.analysis.walking import BLOW_UP
from explorer.reports import formats
from explorer.reports.sections import Curve, Section

ABOVE_TARGET = "above target"
ABOVE_BASELINE = "above baseline"
BLOWN_UP = "blown up"
DIVERGED = "diverged"
FAILED = "failed"
NOT_RUN = "not run"

_BLUES = "#0b3c7c", "#1d64ad", "#3f8fcb", "#7db8e0"
_OTHERS = {
    ABOVE_TARGET: "#faefd2",
    ABOVE_BASELINE: "#f3d9a8",
    BLOWN_UP: "#eaa662",
    DIVERGED: "#c4622d",
    FAILED: "#9aa0a6",
    NOT_RUN: "#ffffff",
}
# One freak loss near zero should not take every shade of blue for itself.
_DEEPEST = 1e-4


class Bands:
    """The named ranges of loss of one section.

    Where its curves share a target, the blues are cut at losses. Otherwise they are cut at
    fractions of each curve's own target.
    """

    def __init__(self, section: Section) -> None:
        targets = section.distinct("target_loss")
        self._relative = len(targets) != 1
        top = 1.0 if self._relative else targets[0]
        bests = [
            self._level(curve, curve.measures["best_loss"])
            for curve in section.curves
            if curve.measures["learned"]
        ]
        unit = " × target" if self._relative else ""
        self._cuts = {
            f"≤ {formats.number(cut)}{unit}": cut for cut in _cuts(min(bests, default=top), top)
        }
        self._met = "≤ target" if self._relative else f"≤ {formats.number(top)} (target)"

    @property
    def colours(self) -> dict[str, str]:
        learned = [*self._cuts, self._met]
        return dict(zip(learned, _BLUES[-len(learned) :], strict=True)) | _OTHERS

    def of(self, curve: Curve, loss: float | None) -> str:
        if loss is None:
            return FAILED
        if loss == math.inf:
            return DIVERGED
        target, baseline, initial = (
            curve.measures[name] for name in ("target_loss", "baseline_loss", "initial_loss")
        )
        if target is not None and loss <= target:
            level = self._level(curve, loss)
            return next((name for name, cut in self._cuts.items() if level <= cut), self._met)
        references = [value for value in (baseline, initial) if value is not None]
        if references and loss > BLOW_UP * max(references):
            return BLOWN_UP
        return ABOVE_BASELINE if baseline is not None and loss > baseline else ABOVE_TARGET

    def _level(self, curve: Curve, loss: float) -> float:
        if not self._relative:
            return loss
        target = curve.measures["target_loss"]
        return loss / target if target > 0 else 1.0


def _cuts(lowest: float, top: float) -> list[float]:
    """Round numbers that divide the range evenly: in log if it is positive."""
    shares = [i / len(_BLUES) for i in range(1, len(_BLUES))]
    if lowest >= 0 and top > 0:
        lowest = max(lowest, top * _DEEPEST)
        exact = [lowest * (top / lowest) ** share for share in shares]
    else:
        exact = [lowest + (top - lowest) * share for share in shares]
    for digits in 1, 2, 3:
        cuts = sorted({float(f"{cut:.{digits}g}") for cut in exact})
        if len(cuts) == len(exact) and lowest < cuts[0] and cuts[-1] < top:
            return cuts
    return []
