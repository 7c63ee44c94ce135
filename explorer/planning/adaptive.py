"""Choosing a curve's next trials from its earlier results: tuning, refinement, then more seeds.

Each step depends only on earlier results, so no state is saved. To resume, the steps are replayed
from the start against the store, until one needs a result that the store lacks.
"""

import itertools
import math
import re
from collections import Counter, deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from explorer.analysis.curves.points import REFERENCES, counted_loss
from explorer.analysis.stats.basin import bar, taken, walk
from explorer.analysis.stats.resampling import medians
from explorer.analysis.stats.sequential import Looks
from explorer.analysis.trials.copies import Copies
from explorer.planning.contests import Contender
from explorer.planning.pending import PendingTrials
from explorer.planning.refinement import lrs_between_seeds, next_lrs
from explorer.space import Curve, ProbeRequest, SearchSpace

Value = TypeVar("Value")
# None is yielded while the curve waits for its rivals.
Steps = Generator[PendingTrials | None, None, Value]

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
        return next((stored.setting for stored in self.copies.pool_of(curve)), None)


class AdaptiveCurve:
    """A curve that asks for trials in rounds. Among its `targets`, None is the task's default."""

    def __init__(
        self,
        curve: Curve,
        targets: Sequence[float | None],
        space: SearchSpace,
        past: StoredResults,
        contenders: Sequence[Contender] = (),
    ) -> None:
        # The curve to report. If it is tuned, it gets the winning values after the last round.
        self.curve, self.id = curve, past.copies.id_of(curve)
        self.refined: list[float] = []
        self.pending: PendingTrials | None = None
        # How many failed trials were run again, for each error.
        self.retried: Counter[str] = Counter()
        # The declared ids of the rival curves that this one has given a reason to go on.
        self.roused: list[str] = []
        # How many trials it has asked for beyond its first seeds.
        self.seeded = 0
        self.targets, self._space, self._past = targets, space, past
        self._contenders, self._is_refined = contenders, False
        self._known: dict[tuple[float, int], Sequence[float]] = {}
        self._failures: Counter[tuple[float, int]] = Counter()
        # The errors of the trials that are now pending.
        self._errors: Counter[str] = Counter()
        self._awaited = 0
        self._steps = self._run()

    @property
    def may_refine(self) -> int:
        """The most trials that refinement may still add, those that are pending included."""
        if self._is_refined:
            return 0
        waiting = self.pending.size if self.pending and self.pending.round else 0
        return self._spare_lrs * len(self._space.seeds) + waiting

    @property
    def may_seed(self) -> int:
        """Likewise for more seeds."""
        rules = self._space.more_seeds
        if rules is None or not any(contender.may_go_on for contender in self._contenders):
            return 0
        lrs = len(self._space.lrs) + len(self.refined) + self._spare_lrs
        waiting = self.pending.size if self.pending and self._is_refined else 0
        return lrs * (rules.max - rules.min) - self.seeded + waiting

    @property
    def _spare_lrs(self) -> int:
        rules, lrs, seeds = self._space.refine, len(self._space.lrs), len(self._space.seeds)
        if rules is None or self._is_refined:
            return 0
        return (rules.most_lrs(lrs, seeds) - lrs) * len(self.targets) - len(self.refined)

    def take(self, rows: pl.DataFrame) -> None:
        """Record finished trials. Once all that were pending are in, it can `advance`."""
        is_failed = pl.col("status") == "failed"
        # The rows of a pack that failed have no column for a loss.
        if (results := rows.filter(~is_failed)).height:
            self._note(results.select(RESULT).to_series())
        if (failed := rows.filter(is_failed)).height:
            self._failures.update(failed.select("lr", "seed").iter_rows())
            self._errors.update(failed["error"])
        self._awaited -= rows.height
        if not self._awaited:
            self.pending = None

    def advance(self) -> None:
        try:
            self.pending = next(self._steps)
        except (StopIteration, _Stalled):
            self._known = {}
        if self.pending:
            self._awaited, self._errors = self.pending.size, Counter()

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
        self._is_refined = True
        if self._contenders:
            yield from self._add_seeds()

    def _add_seeds(self) -> Steps[None]:
        lrs, sizes = sorted([*self._space.lrs, *self.refined]), self._contenders[0].rules.sizes
        looks = {contender: Looks(np.array(lrs), sizes) for contender in self._contenders}
        while any(contender.may_go_on for contender in looks):
            contender = next((contender for contender in looks if contender.wants_look), None)
            if contender is None:
                yield None
                continue
            own, seeds = looks[contender], range(sizes[len(contender.looks)])
            values = self._values(lrs, seeds, contender.target)
            tried = np.array([[self._is_tried(lr, seed) for seed in seeds] for lr in lrs])
            is_done = own.advance(values[..., 0], values[..., -1], tried)
            asked = np.max([look.seeds for look in looks.values()], 0)
            self.seeded = int((asked - sizes[0]).sum())
            if is_done:
                self.roused += [rival.curve_id for rival in contender.add(own.done[-1])]
                continue
            wanted = [lr for lr, count in zip(lrs, own.seeds, strict=True) if count == len(seeds)]
            if tried[own.seeds == len(seeds)].all():  # too many of its trials have failed
                return
            number = len(contender.looks)
            yield from self._need(self.curve, wanted, seeds, ProbeRequest(), number, "seeds")

    def _refine(self, target: float | None) -> Steps[None]:
        space, lrs = self._space, list(self._space.lrs)
        if space.refine is None:
            return
        for number in itertools.count(1):
            room = space.refine.most_lrs(len(space.lrs), len(space.seeds)) - len(lrs)
            loss, references = self._medians(lrs, space.seeds, target)
            if np.isnan(loss).all():
                raise _Stalled
            # Where a function failed on every seed, look between that lr and those that worked.
            loss[np.isnan(loss)] = math.inf
            more = next_lrs(np.array(lrs), loss, references, space.refine)
            if space.more_seeds and not more:
                values = self._values(lrs, space.seeds, target)
                has_reached = values[..., 0] <= bar(np.fmin.reduce(values[..., 0]), values[..., -1])
                more = lrs_between_seeds(np.array(lrs), has_reached, space.refine)
            if not (more := more[:room]):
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
        has_worked = any(
            len(results.get(self._past.copies.id_of(round_curve), ())) == size
            for round_curve in rounds
        )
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
        return min(whole, key=lambda pair: pair[1])[0]

    def _try(self, curve: Curve, trust_failures: bool) -> Steps[bool]:
        """Run a round until it has every result. Return False if it keeps failing."""
        assert curve.study

        def keeps_failing() -> bool:
            return any(
                n >= FAILURES and failed not in self._known for failed, n in self._failures.items()
            )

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
        added_by: str = "refine",
    ) -> Steps[None]:
        """Ask for whichever of these trials have no result, and stall if any of them fails."""

        def held() -> list[tuple[float, int]]:
            pairs = itertools.product(lrs, seeds) if self._known or self._failures else ()
            return [pair for pair in pairs if self._is_tried(*pair)]

        if len(pairs := held()) < len(lrs) * len(seeds):
            listed = (
                pl.DataFrame(pairs, ["lr", "seed"], orient="row").to_struct() if pairs else None
            )
            yield PendingTrials(curve, tuple(lrs), seeds, probe_request, listed, number, added_by)
            if len(held()) < len(lrs) * len(seeds):
                raise _Stalled

    def _is_tried(self, lr: float, seed: int) -> bool:
        """A user's function may fail at some lrs for good, so its curve goes on without them."""
        is_passed_over = self.curve.function is not None and (lr, seed) in self._failures
        return is_passed_over or (lr, seed) in self._known

    def _values(
        self, lrs: Sequence[float], seeds: Sequence[int], target: float | None
    ) -> np.ndarray:
        """(lr, seed, 4): the final, initial, baseline and target losses, or NaN if not known."""
        unknown = [math.nan] * 4
        values = np.array(
            [[self._known.get((lr, seed), unknown) for seed in seeds] for lr in lrs], float
        )
        if target is not None:
            values[..., -1] = target
        return values

    def _medians(
        self, lrs: Sequence[float], seeds: Sequence[int], target: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the median loss at each lr, and the initial, baseline and target losses."""
        values, once = self._values(lrs, seeds, target), np.ones((1, len(seeds)), int)
        references = np.fmin.reduce(values[..., 1:]).T
        return medians(values[..., 0], once)[0], medians(references, once)[0]


def advanced(ids: Iterable[str], curves: Mapping[str, AdaptiveCurve]) -> list[PendingTrials]:
    """Let these curves go on if they can, and the rivals that they rouse. Return the new trials."""
    waiting, found = deque(ids), []
    while waiting:
        if not (curve := curves[waiting.popleft()]).pending:
            curve.advance()
            found += [curve.pending] if curve.pending else []
            waiting += curve.roused
            curve.roused = []
    return found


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
