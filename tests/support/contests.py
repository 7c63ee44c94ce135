"""Planted basins whose ends each seed jitters, put through the planner's own rounds of seeds."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from explorer.analysis.stats.intervals import LEVEL
from explorer.analysis.stats.sequential import A_WIDER, B_WIDER, Looks, verdict, verdict_at
from explorer.planning.contests import Contender
from explorer.space.seeds import MoreSeeds

# Six methods, of which only the last two are close.
SIX = (1.0, 2.0, 3.0, 4.0, 5.0, 5.5)


@dataclass(frozen=True)
class Planted:
    """The lrs run from 1e-8 to 10. The verdict that counts is that of the last two `widths`."""

    widths: tuple[float, ...]
    per_decade: int = 3
    jitter: float = 0.3
    # The share of the trials that miss the target by chance, and of the seeds that never learn.
    holes: float = 0.0
    dead: float = 0.0

    @property
    def x(self):
        return np.arange(-8 * self.per_decade, self.per_decade + 1) / self.per_decade

    def losses(self, rng, seeds):
        """(method, lr, seed). Each method's basin lies off the grid by a chance of its own."""
        count, x = len(self.widths), self.x[:, None]
        middles = -3.5 + rng.uniform(-0.5, 0.5, (count, 1, 1))
        halves = np.array(self.widths)[:, None, None] / 2
        low, high = (
            middles + side * halves + self.jitter * rng.normal(size=(count, 1, seeds))
            for side in (-1, 1)
        )
        works = (x > low) & (x < high) & (rng.random((count, 1, seeds)) >= self.dead)
        return np.where(works & (rng.random(works.shape) >= self.holes), 0.1, 1.0)

    def sequential(self, runs, least=5, most=25):
        """Return the share of runs with each verdict, and the mean number of trials."""
        rng, rules = np.random.default_rng(0), MoreSeeds(min=least, max=most)
        verdicts, trials = Counter(), 0
        for _ in range(runs):
            losses = {Contender("", None, rules): it for it in self.losses(rng, most)}
            looks = {it: Looks(10**self.x, rules.sizes) for it in losses}
            for a, b in itertools.permutations(losses, 2):
                a.rivals[b] = None
            while wanted := [it for it in losses if it.wants_look]:
                for it in wanted:
                    it.add(_looked(looks[it], losses[it]))
            verdicts[verdict(*list(looks.values())[-2:]).verdict] += 1 / runs
            trials += sum(it.seeds.sum() for it in looks.values()) / runs
        return verdicts, trials

    def fixed_power(self, runs, seeds):
        """The power of the same test with a single look, at which it can spend all of its 5%."""
        rng, found = np.random.default_rng(1), 0
        for _ in range(runs):
            pair = (_looked(Looks(10**self.x, (seeds,)), it) for it in self.losses(rng, seeds)[-2:])
            found += verdict_at(*pair, LEVEL).verdict == B_WIDER
        return found / runs

    def fixed_trials(self, runs, power):
        """The trials of the smallest fixed design with that power."""
        seeds = next(n for n in range(15, 99) if self.fixed_power(runs, n) >= power)
        return seeds * len(self.widths) * len(self.x)


def called_different(verdicts):
    return verdicts[A_WIDER] + verdicts[B_WIDER]


def _looked(looks, loss):
    assert looks.advance(loss, np.full_like(loss, 0.5), np.ones_like(loss, bool))
    return looks.done[-1]
