"""How often a planted sweep states something false, how often its intervals hold, and its power.

python -m benchmarks.verdicts [fixed] [added] [leads] [trends]
"""

import itertools
import math
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import polars as pl
from loky import get_reusable_executor

from explorer.analysis import Tables
from tests.support.jittered import EQUAL, Jittered, families, misses, power, with_a_statement

SEEDS, MOST_SEEDS = (3, 4, 5), 25
# Nothing is equal here, so it serves only to test the intervals, those of the horizon above all.
COLLAPSING = Jittered(methods=3, exponent=-0.5, loss_exponent=1.0)


def _run(planted: Jittered, seed: int, measure: Callable[[Tables, Jittered], Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return measure(planted.tables(folder, seed), planted)


def each(cases: Iterable[Jittered], measure: Callable[[Tables, Jittered], Any]) -> Iterator[Any]:
    workers = get_reusable_executor(env={"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1"})
    runs = [workers.submit(_run, case, seed, measure) for seed, case in enumerate(cases, 1000)]
    return (run.result() for run in runs)


def errors(sweeps: int, most: int | None) -> None:
    named = EQUAL | {"A basin that collapses": COLLAPSING}
    cases = [
        replace(case, sweeps=sweeps, seeds=seeds, most=most)
        for case in named.values()
        for seeds in SEEDS
    ]
    results = each(cases, lambda found, planted: (with_a_statement(found), misses(found, planted)))
    by_interval = defaultdict(list)
    print(f"Of {sweeps} sweeps | false at 3, 4 and 5 seeds | the lowest coverage")
    for name, case in named.items():
        stated, shares = zip(*itertools.islice(results, len(SEEDS)), strict=True)
        missed = [pair for own in shares for pair in own.items() if not math.isnan(pair[1])]
        for interval, share in missed:
            by_interval[interval].append(share)
        interval, share = max(missed, key=lambda pair: pair[1])
        false = ", ".join(f"{share:.1%}" for share in stated) if case in EQUAL.values() else ""
        print(name, false, f"{1 - share:.1%}, {interval}", sep=" | ", flush=True)
    print("Interval | its mean coverage | its lowest")
    for interval, shares in by_interval.items():
        print(interval, f"{1 - sum(shares) / len(shares):.1%}", f"{1 - max(shares):.1%}", sep=" | ")


def leads() -> None:
    """The first of eight methods is ahead, and the other seven are equal."""
    eight = replace(EQUAL["8 methods"], sweeps=100, seeds=5)
    real = {
        "0.5 decades wider": {"wider": 0.5, "decide": "width"},
        "1 decade wider": {"wider": 1.0, "decide": "width"},
        "Half the loss": {"lower": 0.5, "decide": "loss"},
    }
    rows = list(itertools.product(real, (None, MOST_SEEDS)))

    def measure(found: Tables, planted: Jittered) -> tuple[float, float]:
        name = "basin_width" if planted.wider else "best_loss"
        return power(found, name), found.provenance["trials"].sum() / planted.sweeps

    print("Lead | most seeds | stated | trials")
    cases = (replace(eight, most=most, **real[name]) for name, most in rows)
    for (name, most), (share, trials) in zip(rows, each(cases, measure), strict=True):
        print(name, most or eight.seeds, f"{share:.0%}", f"{trials:,.0f}", sep=" | ", flush=True)


def trends() -> None:
    """How often a real trend of the edge is stated, among six methods at four memories."""
    rows = list(itertools.product([3, 5], [0.15, 0.3], [-0.5, -1, -1.5]))
    cases = (Jittered(40, seeds, jitter=jitter, exponent=slope) for seeds, jitter, slope in rows)

    def measure(found: Tables, _: Jittered) -> float:
        claims = pl.concat(family.claims for family in families(found))
        return claims.filter(claim="edge_exponent")["is_clear"].mean()

    print("Seeds | jitter | exponent | stated")
    for row, share in zip(rows, each(cases, measure), strict=True):
        print(*row, f"{share:.0%}", sep=" | ", flush=True)


if __name__ == "__main__":
    parts = {
        "fixed": lambda: errors(300, None),
        "added": lambda: errors(100, MOST_SEEDS),
        "leads": leads,
        "trends": trends,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
