"""Which trials are missing, and how they are cut into packs."""

import heapq

import numpy as np
import pytest

from explorer.planning.planner import Capacity
from explorer.store import Store
from explorer.training.cost import CPU_PACK_BYTES, estimate_cost
from tests.support.building import space_of, trials_of
from tests.support.planted import plant
from tests.support.sweeps import planner_of


def packs_of(planner, workers=2):
    capacity = Capacity(workers, "cpu", CPU_PACK_BYTES)
    forecast = [size for _, _, size in planner.preview_packs(capacity)]
    packs = list(iter(lambda: planner.next_pack(capacity), []))
    assert [len(pack) for pack in packs] == forecast
    return packs


@pytest.mark.parametrize("seed", range(5))
def test_packs_hold_exactly_what_the_store_lacks(tmp_path, seed):
    rng = np.random.default_rng(seed)
    setting = {
        "memory": [4, 300],
        "architecture": ["lru", "lstm"],
        "optimizer": [{"name": "sgd", "momentum": [0, 0.9]}, "adam"],
    }
    done = set()

    def loss_of(trial):
        if rng.random() < 0.3:
            return None
        done.add(trial.id)
        return rng.choice([0.1, np.nan])

    plant(tmp_path, loss_of, lr=[1e-3, 1e-2, 5], seeds=2, **setting)
    space = space_of(lr=[1e-3, 1e-2, 0.1], seeds=int(rng.integers(1, 9)), **setting)
    packs = packs_of(planner_of(space, Store(tmp_path)), int(rng.integers(1, 40)))
    planned = sorted(trial.id for pack in packs for trial in pack)
    assert planned == sorted({trial.id for trial in trials_of(space)} - done)
    for pack in packs:
        curves = [trial.curve for trial in pack]
        assert len({(c.memory, c.architecture, c.optimizer.name) for c in curves}) == 1


@pytest.mark.parametrize("workers", [2, 16])
def test_workers_finish_together_and_packs_fit_in_memory(tmp_path, workers):
    space = space_of(
        memory=[8, 64, 1000],
        architecture=["lru", {"name": "lstm", "hidden": 64}],
        lr={"min": 1e-6, "max": 1, "per_decade": 5},
        seeds=5,
    )
    finish, each = [0.0] * workers, []
    for pack in packs_of(planner_of(space, Store(tmp_path)), workers):
        cost = estimate_cost(pack[0].curve, {})
        assert cost.bytes(len(pack), len({trial.seed for trial in pack})) < 1.1 * CPU_PACK_BYTES
        heapq.heapreplace(finish, finish[0] + cost.seconds(len(pack)))
        each.append(cost.trial_seconds)
    assert each == sorted(each, reverse=True)
    assert np.mean(finish) > 0.95 * max(finish)


def test_no_two_packs_measure_the_same_start(tmp_path):
    probes = {"name": "sharpness", "stage": "start"}
    space = space_of(
        memory=128, lr={"min": 1e-6, "max": 1, "per_decade": 2}, seeds=5, probes=probes
    )
    packs = list(packs_of(planner_of(space, Store(tmp_path)), 8))
    assert len(packs) > 1
    assert sorted(seed for pack in packs for seed in {it.seed for it in pack}) == [0, 1, 2, 3, 4]
