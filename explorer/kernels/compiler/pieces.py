"""Cutting a step's elements into pieces that no operation splits or joins, to make a `Program`.

A GRU's gates then come from three products, each with its own rows of the matrix, and a product
with cat(x, h) is the sum of two. Triton cannot slice a tile, and on a CPU this lets loops fuse.
"""

from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from explorer.kernels.compiler.elements import NUMBERS, Definition
from explorer.kernels.compiler.lowering import BatchSum, Lowered
from explorer.kernels.compiler.program import GIVEN, REDUCTIONS, SHARED, Program, Value
from explorer.kernels.compiler.tracing import NotCompiled
from explorer.kernels.limits import FUSED_DEPTH

# Compiling takes time in proportion to the values. With this many, it takes about a minute.
MOST_VALUES = 1500


def build_program(lowered: Lowered) -> tuple[Program, dict[fx.Node, Tensor]]:
    """Also return the (term, ...) places among the program's sums that make up each batch sum."""
    pieces = _Pieces(lowered)
    places = {node: pieces.places_of(total) for node, total in lowered.sums.items()}
    states = lowered.state, lowered.next_state, lowered.d_next, lowered.d_state
    state, next_state, d_next, d_state = pieces.results(*states)
    (d_inputs,) = pieces.results(lowered.d_inputs)
    sums = list(pieces.sums)
    return Program(pieces.output_size, state, next_state, d_next, d_state, d_inputs, sums), places


class _Pieces:
    def __init__(self, lowered: Lowered) -> None:
        self._numbers, definitions = lowered.elements.numbers, lowered.elements.definitions
        # Whether each element is the first of a piece.
        self._starts = np.zeros(lowered.elements.count + 1, bool)
        self.output_size = lowered.trace.values[lowered.trace.state[0]].shape[1]
        self._starts[lowered.state[0] + self.output_size] = True
        # The rows of a group must be cut at the same places.
        states = lowered.state, lowered.next_state, lowered.d_next, lowered.d_state
        groups: list[Any] = [[ids.numpy() for ids in states], [lowered.d_inputs.numpy()]]
        for operation, ids, operands, _ in definitions:
            self._starts[ids[0]] = True
            is_aligned = operation not in ("product", *REDUCTIONS)
            groups += [[ids, *operands]] if is_aligned else [[ids], operands]
            if operation == "product" and len(operands[0]) <= FUSED_DEPTH:
                self._starts[operands[0][operands[0] >= 0]] = True
        for left, right, _ in lowered.sums.values():
            rows = (
                [left.flatten()] if right is None else [*left.flatten(0, 1), *right.flatten(0, 1)]
            )
            groups += [[row.numpy()] for row in rows]
        self._settle(groups)
        self._known: dict[Any, Value] = {}
        self._starting_at: dict[int, Value] = {}
        # The place of each sum, by its one or two values.
        self.sums: dict[tuple[Value, ...], int] = {}
        self._sums_size = 0
        for definition in definitions:
            self._define(definition)

    def results(self, *rows: Tensor) -> list[list[Value]]:
        spans = self._spans([row.numpy() for row in rows])
        return [[self._whole(row.numpy()[span]) for span in spans] for row in rows]

    def places_of(self, total: BatchSum) -> Tensor:
        if total.right is None:
            places, count = self._summed(total.left.flatten()).view_as(total.left), len(total.axes)
            return places.movedim(total.axes, tuple(range(count))).flatten(0, count - 1)
        pairs = zip(total.left.transpose(0, 1), total.right.transpose(0, 1), strict=True)
        return torch.stack([torch.stack([*map(self._summed, *pair)]) for pair in pairs])

    def _summed(self, *sides: Tensor) -> Tensor:
        places = torch.empty([len(side) for side in sides], dtype=torch.long)
        rows = [side.numpy() for side in sides]
        spans = [self._spans([row]) for row in rows]
        for index in np.ndindex(*map(len, spans)):
            block = tuple(own[at] for own, at in zip(spans, index, strict=True))
            term = tuple(self._whole(row[span]) for row, span in zip(rows, block, strict=True))
            size = places[block].numel()
            if term not in self.sums:
                self.sums[term], self._sums_size = self._sums_size, self._sums_size + size
                self._check_size(len(self.sums))
            places[block] = self.sums[term] + torch.arange(size).view(places[block].shape)
        return places

    def _settle(self, groups: list[list[np.ndarray]]) -> None:
        """A cut in one group forces cuts in those that share its elements, until none is new."""
        count = -1
        while count < (count := int(self._starts.sum())):
            self._check_size(count // 2)
            for group in (*groups, *reversed(groups)):
                cuts = self._cuts(group)
                for row in group:
                    firsts, lasts = row[cuts[:-1]], row[cuts[1:] - 1]
                    self._starts[firsts[firsts >= 0]] = self._starts[lasts[lasts >= 0] + 1] = True

    def _cuts(self, group: Any) -> np.ndarray:
        """Between cuts, a row is one piece, one repeated element, one number, or weights."""
        is_joined = np.ones(len(group[0]) - 1, bool)
        for row in group:
            before, after = row[:-1], row[1:]
            repeats = np.pad(before == after, 1)
            runs_on = (before >= 0) & (after == before + 1) & ~self._starts[after.clip(0)]
            runs_on &= ~repeats[:-2] & ~repeats[2:]
            is_joined &= repeats[1:-1] | runs_on | (np.maximum(before, after) < -NUMBERS)
        return np.flatnonzero(~np.pad(is_joined, 1))

    def _spans(self, group: Any) -> list[slice]:
        return [slice(int(start), int(stop)) for start, stop in pairwise(self._cuts(group))]

    def _define(self, definition: Definition) -> None:
        operation, ids, operands, matrix = definition
        is_aligned = operation not in ("product", *REDUCTIONS)
        for span in self._spans([ids, *operands] if is_aligned else [ids]):
            if operation in GIVEN:
                value = self._value(operation, width=len(ids[span]), offset=span.start)
            elif is_aligned:
                value = self._elementwise(
                    operation, *(self._piece(operand[span]) for operand in operands)
                )
            elif matrix is not None:
                terms = [(matrix[span, part], operands[0][part]) for part in self._spans(operands)]
                value = self._total([self._product(*term) for term in terms])
            else:
                pieces = [self._whole(operands[0][part]) for part in self._spans(operands)]
                parts = [self._reduced(operation, piece) for piece in pieces]
                value = self._total(parts) if operation == "sum" else reduce(self._larger, parts)
            self._starting_at[int(ids[span.start])] = value

    def _product(self, matrix: np.ndarray, ids: np.ndarray) -> Value:
        """Products with a single row or column are left to the element-wise operations."""
        if (piece := self._piece(ids)).operation == "number" and piece.number == 0:
            return piece
        if len(ids) == 1:
            return self._elementwise("mul", self._weight(matrix[:, 0]), piece)
        if len(matrix) == 1:
            terms = self._elementwise("mul", self._weight(matrix[0]), self._whole(ids))
            return self._reduced("sum", terms)
        return self._value("product", self._whole(ids), width=len(matrix), weights=-1 - matrix)

    def _reduced(self, operation: str, piece: Value) -> Value:
        return piece if piece.width == 1 else self._value(operation, piece, width=1)

    def _larger(self, a: Value, b: Value) -> Value:
        return self._elementwise("where", self._elementwise("lt", a, b), b, a)

    def _total(self, terms: list[Value]) -> Value:
        return reduce(lambda a, b: self._elementwise("add", a, b), terms)

    def _elementwise(self, operation: str, *operands: Value) -> Value:
        neutral = {"add": 0, "mul": 1}.get(operation)
        for one, other in (operands, operands[::-1]) if neutral is not None else ():
            if one.operation == "number" and one.number == neutral:
                return other
        return self._value(operation, *operands, width=max(operand.width for operand in operands))

    def _whole(self, ids: np.ndarray) -> Value:
        """The piece as a value of its full width, which each sequence has its own copy of."""
        piece = self._piece(ids)
        is_whole = piece.width == len(ids) and piece.operation not in SHARED
        return piece if is_whole else self._value("copy", piece, width=len(ids))

    def _piece(self, ids: np.ndarray) -> Value:
        if ids[0] >= 0:
            return self._starting_at[int(ids[0])]
        if ids[0] >= -NUMBERS:
            return self._value("number", width=1, number=self._numbers[-1 - ids[0]])
        return self._weight(ids)

    def _weight(self, ids: np.ndarray) -> Value:
        ids = ids[:1] if (ids == ids[0]).all() else ids
        return self._value("weight", width=len(ids), weights=-1 - ids)

    def _value(self, operation: str, *operands: Value, **details: Any) -> Value:
        """Equal values are made once."""
        key = operation, operands, *(np.asarray(detail).tobytes() for detail in details.values())
        if key not in self._known:
            self._known[key] = Value(operation, operands=operands, **details)
            self._check_size(len(self._known))
        return self._known[key]

    def _check_size(self, count: int) -> None:
        if count > MOST_VALUES:
            raise NotCompiled(
                f"takes over {MOST_VALUES:,} operations on slices of its features, as it may with "
                "many heads, a matrix as its state, or a shift of its features"
            )
