"""The time left, on simulated sweeps whose true end is known."""

import heapq
import random
from collections import Counter

import pytest

from explorer.execution.progress import Pace, SweepProgress
from tests.execution.test_machine import TINY
from tests.support.sweeps import sweep_locally


def simulate(seed, start, compiling):
    """Return the estimate and the true time left, at each finished pack."""
    draw = random.Random(seed)
    workers, slowness = draw.randint(1, 4), draw.uniform(0.3, 3)
    packs = [(name, draw.uniform(2, 4)) for name in "abc" for _ in range(8 * workers)]
    free, compiled, finished = [(start, str(it)) for it in range(workers)], set(), []
    for name, modelled in packs:
        now, worker = heapq.heappop(free)
        measured = modelled * slowness + compiling * ((worker, name) not in compiled)
        compiled.add((worker, name))
        heapq.heappush(free, (now + measured, worker))
        finished.append((now + measured, worker, name, modelled, measured))
    pace, pairs = Pace(), []
    left = total = sum(modelled for _, modelled in packs)
    for now, *pack in sorted(finished):
        pace.add(*pack, workers)
        left -= pack[2]
        pairs.append((pace.seconds_left(left / total, now), max(finished)[0] - now))
    return pairs


@pytest.mark.parametrize("seed", range(20))
def test_a_slow_start_and_compiling_are_not_extrapolated(seed):
    pairs = simulate(seed, start=20, compiling=15)
    early = [pair for pair in pairs[: len(pairs) // 4] if pair[0] is not None]
    assert early
    # What is still to be compiled cannot be known: two architectures, at 15 seconds each.
    assert all(0.8 * (true - 30) < estimate < 1.3 * true for estimate, true in early)


def test_the_first_pack_of_a_short_sweep_gives_no_estimate(capsys, monkeypatch):
    monkeypatch.setattr("explorer.execution.progress.LOG_SECONDS", -1)
    SweepProgress(1584, visible=True).add(Counter(completed=33), None, share_left=0.94)
    assert capsys.readouterr().err.endswith("warming up\n")


def test_a_first_pack_that_is_long_enough_does_give_one():
    pace = Pace()
    pace.add("worker", "lstm", modelled=100, measured=1000, workers=2)
    assert pace.seconds_left(share_left=0.9, elapsed=1020) == pytest.approx(4500)


def test_a_sweep_tells_the_pace_of_each_pack(tmp_path, monkeypatch):
    packs = []
    monkeypatch.setattr(Pace, "add", lambda _, *pack: packs.append(pack))
    sweep_locally(TINY | {"memory": [2, 3]}, tmp_path)
    assert [(pack[1], min(pack[2:]) > 0) for pack in packs] == [("min_gru", True)] * 2
