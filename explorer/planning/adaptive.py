"""Choosing a curve's next trials from its earlier results: tuning, refinement, then more seeds.

Each step depends only on earlier results, so no state is saved. To resume, the steps are replayed
from the start against the store, until one needs a result that the store lacks.
"""

import itertools
import math
import re
from collections import Counter, deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import basin_ends
from explorer.analysis.curves.points import REFERENCES, counted_loss
from explorer.analysis.stats.basin import bar, walk, without_void_lrs
from explorer.analysis.stats.resampling import Block
from explorer.analysis.trials.copies import Copies
from explorer.errors import SAW_AHEAD
from explorer.planning.contests import Contender, block_of
from explorer.planning.pending import PendingTrials
from explorer.planning.refinement import next_lrs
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
        # The failed trials that the curve goes on without.
        self._passed_over: set[tuple[float, int]] = set()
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
        if rules is None or all(contender.contest.is_over for contender in self._contenders):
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
            # A script may fail at some lrs for good, and a model see ahead only at some.
            lasting = pl.col("error").str.contains(SAW_AHEAD, literal=True) | bool(
                self.curve.script
            )
            self._passed_over.update(failed.filter(lasting).select("lr", "seed").iter_rows())
        self._awaited -= rows.height
        if not self._awaited:
            self.pending = None

    def advance(self) -> None:
        try:
            self.pending = next(self._steps)
        except StopIteration:
            self._known = {}
        except _Stalled:
            for contender in self._contenders:
                self.roused += [rival.curve_id for rival in contender.contest.withdraw(contender)]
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
        rules, lrs = self._contenders[0].contest.rules, sorted([*self._space.lrs, *self.refined])
        for contender in self._contenders:
            contender.seeds = np.full(len(lrs), rules.min)
        while going := [own for own in self._contenders if not own.contest.is_over]:
            if not (due := [own for own in going if own.is_due]):
                yield None
                continue
            contender = due[0]
            contest, seeds = contender.contest, range(rules.sizes[contender.contest.look])
            while contender.extend(np.array(lrs), self._values(lrs, seeds, contender.target)):
                asked = np.max([own.seeds for own in self._contenders], 0)
                self.seeded = int((asked - rules.min).sum())
                for count in sorted(set(contender.seeds.tolist()) - {rules.min}):
                    wanted = list(itertools.compress(lrs, contender.seeds == count))
                    yield from self._need(
                        self.curve, wanted, range(count), ProbeRequest(), contest.look, "seeds"
                    )
            self.roused += [rival.curve_id for rival in contest.finish_look(contender)]

    def _refine(self, target: float | None) -> Steps[None]:
        space, lrs = self._space, list(self._space.lrs)
        if space.refine is None:
            return
        for number in itertools.count(1):
            room = space.refine.most_lrs(len(space.lrs), len(space.seeds)) - len(lrs)
            block = self._block(lrs, space.seeds, target)
            if not block.counts.any():
                raise _Stalled
            # Where a script failed on most seeds, look between that lr and those that worked.
            more = next_lrs(np.array(lrs), *_medians(block), space.refine)
            if not (more := more[:room]):
                return
            self.refined += [lr for lr in more if lr not in self.refined]
            yield from self._need(self.curve, more, space.seeds, ProbeRequest(space.probes), number)
            lrs = sorted(lrs + more)

    def _tune(self) -> Steps[Mapping[str, Any]]:
        from explorer.planning.proposals import propose  # Optuna takes a second to import

        study = self.curve.study
        assert study
        rounds = [self.curve.in_round(number) for number in range(1, study.rounds + 1)]
        # Until some setting has worked, the fault may lie elsewhere, and may since have been fixed.
        size, results = len(study.lrs) * len(study.seeds), self._past.results
        has_worked = any(
            len(results.get(self._past.copies.id_of(round_curve), ())) == size
            for round_curve in rounds
        )
        settings: list[Mapping[str, Any]] = []
        blocks: list[Block | None] = []
        for curve in rounds:
            setting = self._past.setting(curve) or propose(
                study, list(zip(settings, _costs(study.objective, blocks), strict=True))
            )
            settings.append(setting)
            self._begin(curve)
            is_whole = yield from self._try(curve.tuned_to(setting), trust_failures=has_worked)
            blocks.append(
                self._block(study.lrs, study.seeds, self.targets[0]) if is_whole else None
            )
        costs = _costs(study.objective, blocks)
        if not (whole := [index for index, block in enumerate(blocks) if block]):
            raise _Stalled
        return settings[min(whole, key=costs.__getitem__)]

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
                return bool(self._known)

    def _begin(self, curve: Curve) -> None:
        key = self._past.copies.id_of(curve)
        self._known, self._failures = {}, Counter(self._past.failures.get(key))
        self._passed_over = set()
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
        return (lr, seed) in self._passed_over or (lr, seed) in self._known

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

    def _block(self, lrs: Sequence[float], seeds: Sequence[int], target: float | None) -> Block:
        """These trials as the analysis sees them, with no resamples."""
        values = self._values(lrs, seeds, target)
        loss = without_void_lrs(values[..., 0], np.ones(values.shape[:2], bool))
        return replace(block_of(self.id, np.array(lrs), loss, values[..., 1:]), replicates=1)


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


def _medians(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return the median loss at each lr, and the initial, baseline and target losses."""
    references = block.medians(block.initial)[0], block.baseline, block.target
    return block.median_losses(block.draws)[0, 0], np.concatenate(references)


def _costs(objective: str, rounds: Sequence[Block | None]) -> list[float]:
    """Return the values that Optuna minimises. A round that kept failing is None, and the worst."""
    medians = {index: _medians(block) for index, block in enumerate(rounds) if block}
    # With no target, all rounds share one bar, so that a setting that never learns has no basin.
    lowest = np.array(min((loss.min() for loss, _ in medians.values()), default=math.inf))

    def cost(block: Block, loss: np.ndarray, references: np.ndarray) -> float:
        initial, baseline, target = references
        found = walk(loss, initial, baseline, highest := bar(lowest, target))
        best = min(float(found.best), initial)  # if every trial diverged, the initial loss counts
        if objective == "best_loss":
            return best
        low, high = basin_ends(block, highest[None], found.lowest[None, None])
        width = round((high.place - low.place).item(), 6) if found.has_basin else 0.0
        return _TIE_BREAK * (best / abs(initial) if 0 < abs(initial) < math.inf else 1.0) - width

    return [cost(block, *medians[i]) if block else math.inf for i, block in enumerate(rounds)]
