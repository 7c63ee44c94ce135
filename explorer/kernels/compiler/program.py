"""What the loop generators are given: a step and its gradient, for one sequence.

A value is a vector of features. There are no slices or joins: a state is a list of values.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np

from explorer.kernels.compiler.functions import COMPARISONS, COSTLY

REDUCTIONS = "sum", "amax"
# Values that are read from memory, at their `offset`, and those that all sequences share.
GIVEN, SHARED = ("input", "state", "d_next"), ("weight", "number")


@dataclass(eq=False)
class Value:
    """An operation's result. An operand of width 1 stands for every feature."""

    operation: str
    width: int
    operands: tuple["Value", ...] = ()
    offset: int = 0
    number: float = 0.0
    # Places among the shared weights: (width,) for a `weight`, and (width, in) for a `product`.
    weights: np.ndarray = field(default_factory=lambda: np.empty(0, int), repr=False)


@dataclass
class Program:
    """Each list of values covers its features in order, and the lists of the state match."""

    output_size: int
    state: list[Value]
    next_state: list[Value]
    d_next: list[Value]
    d_state: list[Value]
    d_inputs: list[Value]
    # To be summed over sequences and steps, and laid out in this order: a value, or for a pair the
    # matrix left·rightᵀ.
    sums: list[tuple[Value, ...]]

    @property
    def state_size(self) -> int:
        return size_of(self.state)

    @cached_property
    def sum_offsets(self) -> list[int]:
        """Where each sum starts, and then where the last one ends."""
        return [0, *accumulate(int(np.prod([value.width for value in term])) for term in self.sums)]

    @property
    def summed(self) -> list[Value]:
        return list(dict.fromkeys(value for term in self.sums for value in term))

    @cached_property
    def saved(self) -> list[Value]:
        """The forward values that the backward step loads. It computes the cheap ones again."""
        forward = ordered(self.next_state)
        results = [*self.d_state, *self.d_inputs, *self.summed]
        backward = ordered(results, known=forward)
        wanted = {*results, *(operand for value in backward for operand in value.operands)}
        # Computing it again could round differently, and so change a comparison.
        compared = {
            operand
            for value in ordered(results)
            if value.operation in COMPARISONS
            for operand in value.operands
        }
        at_hand, saved = {value for value in forward if not value.operands}, []
        for value in forward:
            if not value.operands:
                continue
            is_cheap = value.operation not in (*COSTLY, *REDUCTIONS, "product")
            if is_cheap and value not in compared and at_hand.issuperset(value.operands):
                at_hand.add(value)
            elif value in wanted:
                saved.append(value)
                at_hand.add(value)
        return saved


def ordered(results: Iterable[Value], known: Iterable[Value] = ()) -> list[Value]:
    """All that the results need, each after its operands. The search stops at `known` values."""
    seen, order = set(known), []
    waiting: list[tuple[Value | None, Iterator[Value]]] = [(None, iter(results))]
    while waiting:
        value, operands = waiting[-1]
        if (operand := next((other for other in operands if other not in seen), None)) is not None:
            seen.add(operand)
            waiting.append((operand, iter(operand.operands)))
        elif waiting.pop() and value is not None:
            order.append(value)
    return order


def with_offsets(values: Iterable[Value], first: int = 0) -> list[tuple[Value, int]]:
    """Each value with its place, when they lie one after another."""
    values = list(values)
    return list(
        zip(values, accumulate((value.width for value in values), initial=first), strict=False)
    )


def size_of(values: Iterable[Value]) -> int:
    return sum(value.width for value in values)
