"""One curve's way through tuning and refinement.

Each step depends only on the curve's own earlier results. So a course is never saved: it is played
again from its start against the store, and stops where the store's results do.
"""

import itertools
import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl

from explorer.analysis.points import REFERENCES, counted_loss
from explorer.analysis.refinement import next_lrs
from explorer.analysis.resampling import medians
from explorer.analysis.walking import taken, walk
from explorer.space import Curve, Errand, SearchSpace
from explorer.sweeps.orders import Order

Value = TypeVar("Value")
Steps = Generator[Order, None, Value]

RESULT = pl.struct("lr", "seed", counted_loss().alias("loss"), *REFERENCES)
# Widths on one grid often tie. This many decades' worth of the loss's share of ℓ0 decides then.
_TIE_BREAK = 1e-3


class _Stalled(Exception):
    """A trial failed. Going on without it would lead elsewhere than an undisturbed run."""


class Course:
    """
    Args:
        results: by curve id, the stored `RESULT`s.
        settings: by curve id, the tuned values that stored trials were run with.
    """

    def __init__(
        self,
        curve: Curve,
        space: SearchSpace,
        results: Mapping[str, pl.Series],
        settings: Mapping[str, Mapping[str, Any]],
    ) -> None:
        # The curve to report. A tuned one has its values once its rounds are over.
        self.curve = curve
        self.refined: list[float] = []
        self.order: Order | None = None
        self._space, self._stored, self._settings = space, results, settings
        self._known: dict[tuple[float, int], Sequence[float]] = {}
        self._awaited = 0
        self._steps = self._run()
        self._advance()

    def take(self, rows: pl.DataFrame) -> Order | None:
        """Note trials of the current order. With the last of them, return the next order."""
        # The rows of a pack that failed have no column for a loss.
        if (results := rows.filter(pl.col("status") != "failed")).height:
            self._note(results.select(RESULT).to_series())
        self._awaited -= rows.height
        return None if self._awaited else self._advance()

    def _advance(self) -> Order | None:
        try:
            self.order = next(self._steps)
            self._awaited = self.order.size
        except (StopIteration, _Stalled):
            self.order, self._known = None, {}
        return self.order

    def _note(self, results: pl.Series) -> None:
        self._known |= {(row[0], row[1]): row[2:] for row in results.struct.unnest().iter_rows()}

    def _run(self) -> Steps[None]:
        space = self._space
        if self.curve.study:
            self.curve = self.curve.tuned_to(
                self._settings.get(self.curve.id) or (yield from self._tune())
            )
        self._begin(self.curve)
        errand, lrs = Errand(space.probes), list(space.lrs)
        yield from self._need(self.curve, lrs, space.seeds, errand)
        for number in itertools.count(1):
            if space.refine is None:
                return
            room = space.refine.most_lrs(len(space.lrs), len(space.seeds)) - len(lrs)
            more = next_lrs(np.array(lrs), *self._medians(lrs, space.seeds), space.refine)[:room]
            if not more:
                return
            self.refined += more
            yield from self._need(self.curve, more, space.seeds, errand, number)
            lrs = sorted(lrs + more)

    def _tune(self) -> Steps[Mapping[str, Any]]:
        from explorer.analysis.studies import propose  # Optuna takes a second to import

        study, study_id = self.curve.study, self.curve.study_id
        assert study and study_id
        past: list[tuple[Mapping[str, Any], float]] = []
        for number in range(1, study.rounds + 1):
            curve = self.curve.in_round(number)
            setting = self._settings.get(curve.id) or propose(study, study_id, past)
            self._begin(curve)
            yield from self._need(curve.tuned_to(setting), study.lrs, study.seeds, Errand())
            loss, references = self._medians(study.lrs, study.seeds)
            past.append((setting, _cost(study.objective, np.array(study.lrs), loss, references)))
        return min(past, key=lambda tried: tried[1])[0]

    def _begin(self, curve: Curve) -> None:
        self._known = {}
        if curve.id in self._stored:
            self._note(self._stored[curve.id])

    def _need(
        self,
        curve: Curve,
        lrs: Sequence[float],
        seeds: Sequence[int],
        errand: Errand,
        number: int | None = None,
    ) -> Steps[None]:
        def held() -> list[tuple[float, int]]:
            pairs = itertools.product(lrs, seeds) if self._known else ()
            return [pair for pair in pairs if pair in self._known]

        if len(pairs := held()) < len(lrs) * len(seeds):
            listed = (
                pl.DataFrame(pairs, ["lr", "seed"], orient="row").to_struct() if pairs else None
            )
            yield Order(curve, tuple(lrs), seeds, errand, listed, number)
            if len(held()) < len(lrs) * len(seeds):
                raise _Stalled

    def _medians(self, lrs: Sequence[float], seeds: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """ℓ at each lr, and the three reference losses."""
        values = np.array([[self._known[lr, seed] for seed in seeds] for lr in lrs], float)
        middle = medians(values.swapaxes(1, 2), np.ones((1, len(seeds)), int))[0]
        return middle[:, 0], middle[0, 1:]


def _cost(objective: str, lrs: np.ndarray, loss: np.ndarray, references: np.ndarray) -> float:
    """What Optuna minimises. A round that only diverged costs its initial loss."""
    found, initial = walk(loss, *references), references[0]
    best = min(float(found.best), initial)
    if objective == "best_loss":
        return best
    low = taken(lrs, found.below) * taken(lrs, found.below + 1)
    high = taken(lrs, found.above - 1) * taken(lrs, found.above)
    width = round(math.log10(high / low) / 2, 6) if found.has_basin else 0.0
    return _TIE_BREAK * (best / abs(initial) if 0 < abs(initial) < math.inf else 1.0) - width
