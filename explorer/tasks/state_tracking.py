"""Follow a finite automaton (Delétang et al. 2023; Grazzi et al. 2025, arXiv:2411.12537)."""

import math
from abc import abstractmethod
from functools import cached_property
from itertools import permutations

import numpy as np

from explorer.catalog import tasks
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.task import Examples, Generated, Task


class StateTracking(Generated):
    """Training scores the running answer at every step, and evaluation only the last one.

    Short prefixes give a gradient where the last answer alone gives almost none. In a held-out
    mean, they would hide a model that cannot reach the stated length.
    """

    objective = CrossEntropy()
    symbolic, first_answer = True, 0

    def __init__(self, options: tasks.StateTracking, memory: float, seed: int) -> None:
        super().__init__(options, memory, seed)
        self.length = self.scored = int(memory)

    @cached_property
    def tested(self) -> Task:
        task = super().tested
        task.scored = 1
        return task

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        tokens = self._tokens(rng, count)
        return tokens, self._answers(tokens)[:, -self.scored :]

    @property
    def baseline(self) -> float:
        """In a group, the product is uniform and independent of the last of two or more factors."""
        return math.log(self.output_size)

    def _tokens(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self.input_size, size=(count, self.length))

    @abstractmethod
    def _answers(self, tokens: np.ndarray) -> np.ndarray:
        """Return the answer to each prefix, (count, length)."""


class Parity(StateTracking):
    """Tokens are bits, and the answer is their sum modulo 2."""

    input_size = output_size = 2

    def _answers(self, tokens: np.ndarray) -> np.ndarray:
        return tokens.cumsum(1) % 2


class Permutations(StateTracking):
    """Tokens number the permutations in lexicographic order. The answer is p_t ∘ … ∘ p_1."""

    def __init__(self, options: tasks.Permutations, memory: float, seed: int) -> None:
        super().__init__(options, memory, seed)
        elements = np.array(list(permutations(range(options.degree))))
        self.input_size = self.output_size = len(elements)
        place_values = options.degree ** np.arange(options.degree)[::-1]
        # Entry (a, b) is the number of a ∘ b. Read as numerals, the elements are sorted.
        self._table = np.searchsorted(elements @ place_values, elements[:, elements] @ place_values)

    def _answers(self, tokens: np.ndarray) -> np.ndarray:
        products = tokens.copy()
        for step in range(1, self.length):
            products[:, step] = self._table[tokens[:, step], products[:, step - 1]]
        return products


MODULUS = 5
PLUS, MINUS, TIMES = range(MODULUS, MODULUS + 3)


class ModularArithmetic(StateTracking):
    """Digits alternate with +, − and ×, and × binds first. Tokens 0 to 4 are the digits.

    The answer is the value, modulo 5, of the expression up to its latest digit. So it is also
    defined at an operator, and at the end of a sequence of even length.
    """

    input_size, output_size = MODULUS + 3, MODULUS

    def _tokens(self, rng: np.random.Generator, count: int) -> np.ndarray:
        tokens = rng.integers(MODULUS, size=(count, self.length))
        tokens[:, 1::2] = rng.integers(PLUS, TIMES + 1, (count, self.length // 2))
        return tokens

    def _answers(self, tokens: np.ndarray) -> np.ndarray:
        value = term = tokens[:, 0]
        values = [value]
        for step in range(2, self.length, 2):
            value, term = _extended(value, term, tokens[:, step - 1], tokens[:, step])
            values.append(value)
        return np.stack(values, 1).repeat(2, 1)[:, : self.length]

    @cached_property
    def baseline(self) -> float:
        """The entropy of the value given the last token. Products favour 0, so it is below ln 5."""
        if (length := self.tested.length) == 2:
            return super().baseline
        # A Markov chain on (value, last term), which each operator and digit move.
        value, term, operator, digit = np.indices((MODULUS, MODULUS, 3, MODULUS))
        after = _extended(value, term, PLUS + operator, digit)
        moves = np.zeros((MODULUS,) * 5)
        np.add.at(moves, (value, term, digit, *after), 1 / (3 * MODULUS))
        chain = moves.sum(2).reshape(MODULUS**2, -1)
        first = np.eye(MODULUS).ravel() / MODULUS
        before_last = first @ np.linalg.matrix_power(chain, (length - 3) // 2)
        # The chance of each last digit and value. A final operator says nothing of the value.
        joint = np.tensordot(before_last.reshape(MODULUS, -1), moves, 2).sum(2)
        joint = joint if length % 2 else joint.sum(0, keepdims=True)
        return float(-(joint * np.log(joint / joint.sum(1, keepdims=True))).sum())


def _extended(
    value: np.ndarray, term: np.ndarray, operator: np.ndarray, digit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return an expression's value and its signed last term, after one more operator and digit."""
    is_product = operator == TIMES
    new = np.where(is_product, term, np.where(operator == MINUS, -1, 1)) * digit
    return (value - is_product * term + new) % MODULUS, new % MODULUS
