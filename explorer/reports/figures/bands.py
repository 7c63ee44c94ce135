"""The heat map's colours: blue for a good loss, and warm for a poor one."""

import math

from explorer.analysis.curves.relative import WORST_SHARE
from explorer.reports import formats
from explorer.reports.sections import Curve, Section, grouped

ABOVE_TARGET = "misses target"
ABOVE_BASELINE = "above baseline"
BLOWN_UP = "blown up"
DIVERGED = "diverged"
WORSE = "more"
FAILED = "failed"
NOT_RUN = "not run"

_BLUES = "#0b3c7c", "#1d64ad", "#3f8fcb", "#7db8e0"
_WARM = "#faefd2", "#f3d9a8", "#efc083"
OUTCOMES = {BLOWN_UP: "#e39250", DIVERGED: "#b8531f", FAILED: "#9aa0a6", NOT_RUN: "#ffffff"}
# The blues reach down to this share of the target, so that one tiny loss does not use them all.
_LOWEST_SHARE = 1e-4


class Bands:
    """The named ranges of loss of one section, and their colours."""

    title: str
    colours: dict[str, str]

    @staticmethod
    def for_section(section: Section) -> "Bands":
        has_targets = all(
            curve.measures["target_loss"] is not None or curve.measures["best_loss"] is None
            for curve in section.curves
        )
        return _ByTarget(section) if has_targets else _ByRivals(section)

    def of(self, curve: Curve, loss: float | None) -> str:
        if loss is None:
            return FAILED
        if curve.has_blown_up(loss):
            return BLOWN_UP
        return DIVERGED if math.isinf(loss) else self._of_finite(curve, loss)

    def _of_finite(self, curve: Curve, loss: float) -> str:
        raise NotImplementedError


class _ByTarget(Bands):
    """Blues stand for losses if all curves share a target, or else for fractions of the target."""

    def __init__(self, section: Section) -> None:
        targets, self._sign = section.distinct("target_loss"), section.sign
        self._relative = len(targets) != 1
        top = 1.0 if self._relative else self._sign * targets[0]
        bests = [
            self._level(curve, curve.measures["best_loss"])
            for curve in section.curves
            if curve.measures["learned"]
        ]
        within, unit = "≤" if self._sign > 0 else "≥", " × target" if self._relative else ""
        self._cuts = {
            f"{within} {formats.number(self._sign * cut)}{unit}": cut
            for cut in _cuts(min(bests, default=top), top)
        }
        target = "target" if self._relative else f"{formats.number(targets[0])} (target)"
        self._met = f"{within} {target}"
        learned = [*self._cuts, self._met]
        missed = dict(zip((ABOVE_TARGET, ABOVE_BASELINE), _WARM, strict=False))
        if not section.distinct("baseline_loss"):
            del missed[ABOVE_BASELINE]
        self.title = "median " * section.has_seeds + section.noun
        self.colours = dict(zip(learned, _BLUES[-len(learned) :], strict=True)) | missed | OUTCOMES

    def _of_finite(self, curve: Curve, loss: float) -> str:
        target, baseline = (
            None if (value := curve.measures[name]) is None else self._sign * value
            for name in ("target_loss", "baseline_loss")
        )
        cost = self._sign * loss
        if target is not None and cost <= target:
            level = self._level(curve, loss)
            return next((name for name, cut in self._cuts.items() if level <= cut), self._met)
        return ABOVE_BASELINE if baseline is not None and cost > baseline else ABOVE_TARGET

    def _level(self, curve: Curve, loss: float) -> float:
        if not self._relative:
            return self._sign * loss
        target = curve.measures["target_loss"]
        return loss / target if target > 0 else 1.0


class _ByRivals(Bands):
    """With no target, a loss is measured from the best of any method at its memory and size.

    The task's best would not do: a larger model's lead would hide the shape of every other curve.
    """

    def __init__(self, section: Section) -> None:
        self._sign = section.sign
        contests = grouped(section.curves, lambda curve: curve.contest)
        costs = {
            contest: [cost for curve in curves for cost in curve.sound_costs]
            for contest, curves in contests.items()
        }
        self._best = {contest: min(own, default=0) for contest, own in costs.items()}
        gaps = [cost - self._best[contest] for contest, own in costs.items() for cost in own]
        gaps = sorted(gap for gap in gaps if 0 < gap < math.inf) or [1]
        poor = 0.8 * gaps[math.ceil(WORST_SHARE * (len(gaps) - 1))]
        close = min(gaps[len(gaps) // 5], 0.04 * poor)
        cuts = (float(f"{close ** (1 - i / 5) * poor ** (i / 5):.2g}") for i in range(6))
        self._cuts = {f"≤ {formats.number(cut)}": cut for cut in cuts}
        side = "above" if self._sign > 0 else "below"
        self.title = f"{'median ' * section.has_seeds}{section.noun} {side} the best"
        self.colours = (
            dict(zip(self._cuts, _BLUES + _WARM, strict=False)) | {WORSE: _WARM[-1]} | OUTCOMES
        )

    def _of_finite(self, curve: Curve, loss: float) -> str:
        gap = self._sign * loss - self._best[curve.contest]
        return next((name for name, cut in self._cuts.items() if gap <= cut), WORSE)


def _cuts(lowest: float, top: float) -> list[float]:
    """Return round numbers that divide the range evenly, on a log scale if it is positive."""
    shares = [i / len(_BLUES) for i in range(1, len(_BLUES))]
    if lowest >= 0 and top > 0:
        lowest = max(lowest, top * _LOWEST_SHARE)
        exact = [lowest * (top / lowest) ** share for share in shares]
    else:
        exact = [lowest + (top - lowest) * share for share in shares]
    for digits in 1, 2, 3:
        cuts = sorted({float(f"{cut:.{digits}g}") for cut in exact})
        if len(cuts) == len(exact) and lowest < cuts[0] and cuts[-1] < top:
            return cuts
    return []
