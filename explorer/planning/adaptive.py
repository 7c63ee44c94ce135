"""Choosing a curve's next trials from its earlier results, for tuning and refinement.

Each step depends only on the curve's own earlier results, so no state is saved. To resume, the
steps are replayed from the start against the store, until one needs a result that the store lacks.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from explorer.analysis.copies import Copies
from explorer.analysis.points import REFERENCES, counted_loss
from explorer.analysis.stats.basin import taken, walk
from explorer.analysis.stats.resampling import medians
from explorer.planning.pending import PendingTrials
from explorer.planning.refinement import next_lrs
from explorer.space import Curve, ProbeRequest, SearchSpace

Value = TypeVar("Value")
Steps = Generator[PendingTrials, None, Value]

RESULT = pl.struct("lr", "seed", counted_loss().alias("loss"), *REFERENCES)
# Basin widths often tie, so the best loss over the initial loss is added with this small weight.
_TIE_BREAK = 1e-3
# A tuned setting counts as the worst once one of its trials has failed this many times.
FAILURES = 3
# These errors point to the machine, not the setting, so their trials are retried in the next run.
_MACHINE_ERRORS = re.compile(
    r"pack was lost|MemoryError|out of memory|allocate memory|CUDA|cuDNN|OSError|ConnectionError"
)


class _Stalled(Exception):
    """A trial failed. The curve stops, because going on without it could change later choices."""


@dataclass(frozen=True)
class StoredResults:
    """The results and failures that the store already holds, by curve id."""

    copies: Copies
    # Each curve's `RESULT`s.
    results: Mapping[str, pl.Series]
    # How often each (lr, seed) of a tuning round has failed.
    failures: Mapping[str, Mapping[tuple[float, int], int]]

    def setting(self, curve: Curve) -> Mapping[str, Any] | None:
        """Return the tuned values that the curve's stored trials were run with, if it has any."""
        return next((it.setting for it in self.copies.pool_of(curve)), None)


class AdaptiveCurve:
    """A tuned or refined curve. `targets` are its target losses; None is the task's default."""

    def __init__(
        self, curve: Curve, targets: Sequence[float | None], space: SearchSpace, past: StoredResults
    ) -> None:
        # The curve to report. If it is tuned, it gets the winning values after the last round.
        self.curve, self.id = curve, past.copies.id_of(curve)
        self.refined: list[float] = []
        self.pending: PendingTrials | None = None
        # How many failed trials were run again, for each error.
        self.retried: Counter[str] = Counter()
        self.targets, self._space, self._past = targets, space, past
        self._known: dict[tuple[float, int], Sequence[float]] = {}
        self._failures: Counter[tuple[float, int]] = Counter()
        # The errors of the trials that are now pending.
        self._errors: Counter[str] = Counter()
        self._awaited = 0
        self._steps = self._run()
        self._advance()

    def take(self, rows: pl.DataFrame) -> PendingTrials | None:
        """Record finished trials. Once all pending trials are in, return the next trials to run."""
        is_failed = pl.col("status") == "failed"
        # The rows of a pack that failed have no column for a loss.
        if (results := rows.filter(~is_failed)).height:
            self._note(results.select(RESULT).to_series())
        if (failed := rows.filter(is_failed)).height:
            self._failures.update(failed.select("lr", "seed").iter_rows())
            self._errors.update(failed["error"])
        self._awaited -= rows.height
        return None if self._awaited else self._advance()

    def _advance(self) -> PendingTrials | None:
        try:
            self.pending = next(self._steps)
            self._awaited, self._errors = self.pending.size, Counter()
        except (StopIteration, _Stalled):
            self.pending, self._known = None, {}
        return self.pending

    def _note(self, results: pl.Series) -> None:
        self._known |= {(row[0], row[1]): row[2:] for row in results.struct.unnest().iter_rows()}

    def _run(self) -> Steps[None]:
        space = self._space
        if self.curve.study:
            self.curve = self.curve.tuned_to(
                self._past.setting(self.curve) or (yield from self._tune())
            )
        self._begin(self.curve)
        yield from self._need(self.curve, space.lrs, space.seeds, ProbeRequest(space.probes))
        for target in self.targets:
            yield from self._refine(target)

    def _refine(self, target: float | None) -> Steps[None]:
        space, lrs = self._space, list(self._space.lrs)
        if space.refine is None:
            return
        for number in itertools.count(1):
            room = space.refine.most_lrs(len(space.lrs), len(space.seeds)) - len(lrs)
            found = self._medians(lrs, space.seeds, target)
            more = next_lrs(np.array(lrs), *found, space.refine)[:room]
            if not more:
                return
            self.refined += [lr for lr in more if lr not in self.refined]
            yield from self._need(self.curve, more, space.seeds, ProbeRequest(space.probes), number)
            lrs = sorted(lrs + more)

    def _tune(self) -> Steps[Mapping[str, Any]]:
        from explorer.planning.proposals import propose  # Optuna takes a second to import

        study, study_id = self.curve.study, self._past.copies.study_id_of(self.curve)
        assert study and study_id
        rounds = [self.curve.in_round(number) for number in range(1, study.rounds + 1)]
        # Until some setting has worked, the fault may lie elsewhere, and may since have been fixed.
        size, results = len(study.lrs) * len(study.seeds), self._past.results
        has_worked = any(len(results.get(self._past.copies.id_of(it), ())) == size for it in rounds)
        tried: list[tuple[Mapping[str, Any], float]] = []
        whole = []
        for curve in rounds:
            setting = self._past.setting(curve) or propose(study, study_id, tried)
            self._begin(curve)
            if (yield from self._try(curve.tuned_to(setting), trust_failures=has_worked)):
                found = self._medians(study.lrs, study.seeds, self.targets[0])
                tried.append((setting, _cost(study.objective, np.array(study.lrs), *found)))
                whole.append(tried[-1])
            else:
                tried.append((setting, math.inf))
        if not whole:
            raise _Stalled
        return min(whole, key=lambda it: it[1])[0]

    def _try(self, curve: Curve, trust_failures: bool) -> Steps[bool]:
        """Run a round until it has every result. Return False if it keeps failing."""
        assert curve.study

        def keeps_failing() -> bool:
            return any(n >= FAILURES and it not in self._known for it, n in self._failures.items())

        if trust_failures and keeps_failing():
            return False
        while True:
            try:
                yield from self._need(curve, curve.study.lrs, curve.study.seeds, ProbeRequest())
            except _Stalled:
                if keeps_failing():
                    return False
                if any(map(_MACHINE_ERRORS.search, self._errors)):
                    raise
                self.retried += self._errors
            else:
                return True

    def _begin(self, curve: Curve) -> None:
        key = self._past.copies.id_of(curve)
        self._known, self._failures = {}, Counter(self._past.failures.get(key))
        if key in self._past.results:
            self._note(self._past.results[key])

    def _need(
        self,
        curve: Curve,
        lrs: Sequence[float],
        seeds: Sequence[int],
        probe_request: ProbeRequest,
        number: int | None = None,
    ) -> Steps[None]:
        """Ask for whichever of these trials have no result, and stall if any of them fails."""

        def held() -> list[tuple[float, int]]:
            pairs = itertools.product(lrs, seeds) if self._known else ()
            return [pair for pair in pairs if pair in self._known]

        if len(pairs := held()) < len(lrs) * len(seeds):
            listed = (
                pl.DataFrame(pairs, ["lr", "seed"], orient="row").to_struct() if pairs else None
            )
            yield PendingTrials(curve, tuple(lrs), seeds, probe_request, listed, number)
            if len(held()) < len(lrs) * len(seeds):
                raise _Stalled

    def _medians(
        self, lrs: Sequence[float], seeds: Sequence[int], target: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the median loss at each lr, and the initial, baseline and target losses."""
        values = np.array([[self._known[lr, seed] for seed in seeds] for lr in lrs], float)
        middle = medians(values.swapaxes(1, 2), np.ones((1, len(seeds)), int))[0]
        if target is not None:
            middle[:, -1] = target
        return middle[:, 0], middle[0, 1:]


def _cost(objective: str, lrs: np.ndarray, loss: np.ndarray, references: np.ndarray) -> float:
    """Return the value that Optuna minimises. If every trial diverged, the initial loss counts."""
    found, initial = walk(loss, *references), references[0]
    best = min(float(found.best), initial)
    if objective == "best_loss":
        return best
    low = taken(lrs, found.below) * taken(lrs, found.below + 1)
    high = taken(lrs, found.above - 1) * taken(lrs, found.above)
    width = round(math.log10(high / low) / 2, 6) if found.has_basin else 0.0
    return _TIE_BREAK * (best / abs(initial) if 0 < abs(initial) < math.inf else 1.0) - width
