"""Parity, arithmetic and permutations, against plain Python and against counting every input."""

import math
from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
from pytest import approx

from tests.tasks.test_tasks import drawn, posed

SIGNS = "01234+-*"


def value_of(tokens):
    return eval("".join(SIGNS[token] for token in tokens).rstrip("+-*")) % 5


def composed(tokens, degree):
    elements, items = list(permutations(range(degree))), range(degree)
    for token in tokens:
        items = tuple(elements[token][item] for item in items)
    return elements.index(items)


# Each task's answer to a sequence, and the tokens that its even and its odd steps can hold.
RULES = {
    "parity": ("parity", lambda tokens: sum(tokens) % 2, [range(2)] * 2),
    "arithmetic": ("modular_arithmetic", value_of, [range(5), range(5, 8)]),
    **{
        f"S{n}": (
            {"name": "permutations", "degree": n},
            lambda tokens, n=n: composed(tokens, n),
            [range(math.factorial(n))] * 2,
        )
        for n in (3, 4, 5)
    },
}


@pytest.mark.parametrize("length", [2, 11, 12])
@pytest.mark.parametrize("name", RULES)
def test_training_scores_every_prefix_and_evaluation_the_whole(name, length):
    options, answer, alphabets = RULES[name]
    task = posed(options, length)
    tokens, answers = drawn(task, 3000)
    for row, due in zip(tokens[:20].tolist(), answers, strict=False):
        assert due.tolist() == [answer(row[:end]) for end in range(1, length + 1)]
    assert [set(column) for column in tokens.T] == [set(alphabets[t % 2]) for t in range(length)]
    tokens, answers = task.held_out(0, 20)
    assert answers.tolist() == [[answer(row)] for row in tokens.tolist()]


@pytest.mark.parametrize(
    ("name", "memory", "factor"),
    [
        *(("arithmetic", length, 1) for length in range(2, 7)),
        *(("arithmetic", 2, 2), ("arithmetic", 3, 2), ("parity", 2, 1), ("parity", 3, 3)),
        *(("S3", 2, 2), ("S4", 2, 1), ("S5", 2, 1)),
    ],
)
def test_the_baseline_is_the_entropy_of_the_answer_given_the_last_token(name, memory, factor):
    options, answer, alphabets = RULES[name]
    options = {"name": options} if isinstance(options, str) else options
    rows = list(product(*(alphabets[step % 2] for step in range(memory * factor))))
    joint, lasts = Counter((row[-1], answer(row)) for row in rows), Counter(row[-1] for row in rows)
    entropy = sum(n * math.log(lasts[last] / n) for (last, _), n in joint.items()) / len(rows)
    task = posed(options | {"test_factor": factor}, memory)
    assert (task.baseline, task.target) == approx((entropy, math.log(2) / 2))


def test_a_long_expression_is_as_likely_to_have_any_value():
    task = posed("modular_arithmetic", 301)
    assert task.baseline == approx(math.log(5))
    assert np.bincount(task.held_out(0, 5000)[1].ravel()) / 5000 == approx([0.2] * 5, abs=0.02)
