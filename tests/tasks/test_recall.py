"""Where associative recall puts its queries, and its keys of several tokens."""

import math
from itertools import permutations

import numpy as np
import pytest
from pytest import approx

from tests.tasks.test_tasks import drawn, posed


def recall(memory, **options):
    return posed({"name": "associative_recall", "values": 12} | options, memory)


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("spread", ["even", "power"])
@pytest.mark.parametrize(("pairs", "key_length", "memory"), [(1, 2, 6), (3, 1, 13), (5, 3, 42)])
def test_each_key_returns_once_with_its_value_due(pairs, key_length, memory, spread, factor):
    task = recall(memory, pairs=pairs, key_length=key_length, spread=spread, test_factor=factor)
    tokens, answers = task.held_out(0, 100)
    width, unscored = key_length + 1, tokens.shape[1] - answers.shape[1]
    assert tokens.shape[1] == memory * factor
    for row, due in zip(tokens.tolist(), answers, strict=True):
        slots = np.reshape(row[: pairs * width], (pairs, width))
        given = {tuple(slot[:-1]): slot[-1] - 12 for slot in slots}
        ends = unscored + np.flatnonzero(due >= 0) + 1
        asked = {tuple(row[end - key_length : end]): due[end - 1 - unscored] for end in ends}
        assert asked == given and len(ends) == len(set(given.values())) == pairs
        assert 1 <= slots[:, :-1].min() <= slots[:, :-1].max() < 12
        assert np.count_nonzero(row[pairs * width :]) == pairs * key_length
        assert factor == 1 or ends.min() - key_length >= memory


@pytest.mark.parametrize(("factor", "slots"), [(1, range(1, 5)), (2, range(5, 11))])
def test_power_draws_slots_by_weight_without_replacement(factor, slots):
    task = recall(12, pairs=2, spread="power", test_factor=factor)
    tokens, answers = task.held_out(0, 50_000)
    weights = np.array(slots) ** -0.99 / sum(np.array(slots) ** -0.99)
    expected = np.zeros((len(slots), len(slots)))
    for first, second in permutations(range(len(slots)), 2):
        expected[first, second] = weights[first] * weights[second] / (1 - weights[first])
    places = [(answers[:, ::2] == tokens[:, [step]] - 12).argmax(1) for step in (1, 3)]
    found = np.zeros_like(expected)
    np.add.at(found, tuple(places), 1 / len(tokens))
    assert found == approx(expected, abs=0.006)


@pytest.mark.parametrize(("pairs", "key_length"), [(2, 2), (4, 2), (7, 2), (5, 3), (3, 8)])
def test_the_target_is_half_the_loss_of_matching_only_a_keys_last_token(pairs, key_length):
    task = recall(60, pairs=pairs, key_length=key_length)
    width = key_length + 1
    lasts = drawn(task)[0][:, key_length - 1 : pairs * width : width]
    candidates = (lasts[:, :, None] == lasts[:, None]).sum(2)
    assert np.log(candidates).mean() == approx(2 * task.target, rel=0.03)
    assert task.baseline == approx(math.log(12))
