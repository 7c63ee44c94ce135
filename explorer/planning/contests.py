"""Which curves get more seeds, and at which lrs.

The curves of a contest, which share a task and a memory, take each look together. After it, those
that are in an unsettled comparison go on to the next number of seeds. A look sees only the trials
that it asked for, so neither the order of the results nor an interruption changes what is trained.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import COMPARED, Measures
from explorer.analysis.methods.claims import CLAIMS_OF_A_LANDSCAPE, judged
from explorer.analysis.methods.comparison import is_settled, tested_pairs
from explorer.analysis.stats.basin import bar, without_void_lrs
from explorer.analysis.stats.differences import FIRST_LOOK
from explorer.analysis.stats.intervals import LEVEL
from explorer.analysis.stats.resampling import MIN_SEEDS, Block, medians
from explorer.analysis.trials.settings import typed_column
from explorer.analysis.trials.sizes import find_sizes
from explorer.space import SearchSpace
from explorer.space.seeds import MoreSeeds

_DECIDED = {"both": COMPARED, "loss": ("best_loss",), "width": ("basin_width",)}


@dataclass(eq=False)
class Contender:
    """A curve under one target. `curve_id` is the id that its search space gives it."""

    curve_id: str
    target: float | None
    is_singled_out: bool
    contest: "Contest"
    # For each measure, how many seeds it is to rest on at this look.
    wanted: dict[str, int] = field(default_factory=dict)
    # How many seeds each lr has been given. It is empty until refinement has chosen the lrs.
    seeds: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    # Its results at the latest look that it has finished.
    block: Block | None = None
    is_due: bool = True

    def extend(self, lrs: np.ndarray, values: np.ndarray) -> bool:
        """Look at the seeds so far. If the look needs more trials, raise `seeds` and return True.

        `values` is (lr, seed, 4): the final, initial, baseline and target losses, NaN if not known.
        """
        is_asked = np.arange(values.shape[1]) < self.seeds[:, None]
        values = np.where(is_asked[..., None], values, np.nan)[:, : self.seeds.max()]
        loss = without_void_lrs(values[..., 0], is_asked)
        self.block = block = block_of(self.curve_id, lrs, loss, values[..., 1:])
        before = self.seeds.copy()
        for name, size in self.wanted.items():
            needed = _can_move_the_basin(block) if name == "basin_width" else _may_be_best(block)
            self.seeds[needed] = np.maximum(self.seeds[needed], size)
        return bool((self.seeds != before).any())


@dataclass(eq=False)
class Contest:
    """`other_tests` counts the tests in the rest of the sweep's family."""

    rules: MoreSeeds
    other_tests: int = 0
    members: list[Contender] = field(default_factory=list)
    look: int = 0
    is_over: bool = False

    def enter(self, curve_id: str, target: float | None, is_singled_out: bool) -> Contender:
        self.members.append(member := Contender(curve_id, target, is_singled_out, self))
        return member

    def finish_look(self, member: Contender) -> list[Contender]:
        """Note that a member has its results. If it was the last, return all the members."""
        member.is_due = False
        if self.is_over or any(other.is_due for other in self.members):
            return []
        self.look += 1
        unsettled = self._unsettled() if self.look < len(self.rules.sizes) else []
        for other, name in unsettled:
            other.wanted[name], other.is_due = self.rules.sizes[self.look], True
        self.is_over = not unsettled
        return self.members

    def withdraw(self, member: Contender) -> list[Contender]:
        """Go on without a curve whose trials have failed."""
        self.members.remove(member)
        return self.finish_look(member)

    def _unsettled(self) -> list[tuple[Contender, str]]:
        """Each curve that is in an unsettled comparison, with the measure that it is about."""
        names = _DECIDED[self.rules.decide]
        members = [member for member in self.members if member.block and member.block.counts.any()]
        if not self.rules.stop_early:
            return [(member, name) for member in members for name in names]
        # A curve whose every trial diverged gets no verdict.
        blocks = [m.block for m in members if m.block and np.isfinite(m.block.loss).any()]
        if len(blocks) < 2:
            return []
        by_id = {member.curve_id: member for member in members}
        ordered = [by_id[block.curve_ids[0]] for block in blocks]
        if self.rules.sizes[self.look - 1] < FIRST_LOOK:
            return [(member, name) for member in ordered for name in names]
        measures = Measures.of(blocks)
        curves = measures.frame.with_columns(contest=0, problem=0, sign=1)
        no_claims = pl.DataFrame(schema={"p_value": pl.Float64})
        pairs = judged(tested_pairs(curves, measures), no_claims, self.other_tests).pairs
        return [
            (ordered[index], name)
            for name in names
            for a, b in pairs.filter(~is_settled(name), pl.col(f"{name}_obstacle") == 0)
            .select("a", "b")
            .rows()
            if ordered[a].is_singled_out or ordered[b].is_singled_out
            for index in (a, b)
        ]


def block_of(curve_id: str, lrs: np.ndarray, loss: np.ndarray, references: np.ndarray) -> Block:
    """One curve, from (lr, seed) losses and (lr, seed, 3) initial, baseline and target losses."""
    by_seed = np.fmin.reduce(references).T
    _, baseline, target = medians(by_seed, np.ones((1, loss.shape[1]), int))[0, :, None]
    return Block(
        curve_ids=[curve_id],
        lr=lrs[None],
        declared=np.ones((1, len(lrs)), bool),
        loss=loss[None],
        accuracy=np.full_like(loss, np.nan)[None],
        initial=by_seed[:1],
        baseline=baseline,
        target=target,
        contest=np.zeros(1, int),
        is_sequential=np.ones(1, bool),
        replicates=min(loss.shape[1], MIN_SEEDS),
    )


def _may_be_best(block: Block) -> np.ndarray:
    """The lrs at which some seed is scored, and those that are lowest in some of the resamples."""
    loss = block.median_losses(block.draws)[:, 0]
    is_lowest = loss == loss.min(1, keepdims=True)
    is_likely = is_lowest[0] | (is_lowest.mean(0) > LEVEL / 2)
    return np.append(block.tuned_lrs[0], np.flatnonzero(is_likely & (block.counts[0] > 0)))


def _can_move_the_basin(block: Block) -> np.ndarray:
    """The lrs where the seeds disagree, and those next to an lr with another outcome.

    If a new seed disagrees at such a neighbour, the next lr gets the new seeds too.
    """
    (target,), is_usable = block.target, block.counts[0] > 0
    best = block.median_losses(block.draws[:1]).min()
    share = replace(block, replicates=1).shares(
        np.isfinite(block.loss) & (block.loss <= bar(best, target))
    )[0, 0]
    # With no target, the bar is set by the best rival, so an end may lie anywhere in this basin.
    telling = (share > 0) & ((share < 1) | np.isnan(target))
    if not share.any():
        telling[_may_be_best(block)] = True
    steps = (share[1:] != share[:-1]) | telling[1:] | telling[:-1]
    movable = np.append(steps, False) | np.append(False, steps)
    movable[[0, -1]] |= share[[0, -1]] > 0
    return movable & is_usable


def contenders_of(space: SearchSpace) -> dict[str, list[Contender]]:
    """Each curve's contenders. Rivals share a task, a target, a memory, the sizes, any
    `against` and any `within`.
    """
    found: dict[str, list[Contender]] = defaultdict(list)
    if (rules := space.more_seeds) is None:
        return found
    contests: dict[Hashable, Contest] = defaultdict(lambda: Contest(rules))
    landscapes, sizes = set(), _shared_sizes(space)
    for group in space.distinct_curves:
        first = group[0]
        is_singled_out = rules.versus is None or rules.singles_out(*first.components)
        shared = rules.within and getattr(first, rules.within)
        against = first.options().get(space.against or "")
        for task in {curve.task.target: curve.task for curve in group}.values():
            contest = contests[task, first.memory, against, sizes.get(first.landscape_id), shared]
            found[first.id].append(contest.enter(first.id, task.target, is_singled_out))
            landscapes.add((first.landscape_id, task.target))
    tests = {
        contest: len(COMPARED) * math.comb(len(contest.members), 2) for contest in contests.values()
    }
    family = sum(tests.values()) + CLAIMS_OF_A_LANDSCAPE * len(landscapes) * (len(contests) > 1)
    for contest, own in tests.items():
        contest.other_tests, contest.is_over = family - own, rules.stop_early and not own
    return found


def _shared_sizes(space: SearchSpace) -> dict[str, tuple[Hashable, ...]]:
    """The sizes that each landscape shares with its rivals, if any."""
    landscapes = {group[0].landscape_id: group[0] for group in space.distinct_curves}
    rows = [
        curve.options()
        | {part.kind: part.name for part in curve.components}
        | {"label": repr([part.label for part in curve.components[1:]])}
        for curve in landscapes.values()
    ]
    names = dict.fromkeys(name for row in rows for name in row)
    keys = pl.DataFrame([typed_column(name, [row.get(name) for row in rows]) for name in names])
    return dict(zip(landscapes, find_sizes(keys).places.iter_rows(), strict=False))
