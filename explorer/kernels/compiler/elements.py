"""Arithmetic on labels: tensors of integers that say which element lies where.

Running a view, a split or a join on labels shows what it does to the elements, so no such operation
needs code of its own. Arithmetic defines new elements, once for all the sequences of a batch.

An element's id is not negative if it differs between sequences, and its label in sequence b is then
id·batch + b. Numbers and the entries of weights are the same for all, and have negative ids.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from explorer.kernels.compiler.tracing import NotCompiled

# Ids from −1 down are numbers. Those of weights start below this many.
NUMBERS = 1 << 16


class Definition(NamedTuple):
    """The elements `ids`, as an operation on the elements in `operands`."""

    operation: str
    ids: np.ndarray
    operands: tuple[np.ndarray, ...] = ()
    # A product's weights, (out, in).
    matrix: np.ndarray | None = None


class Elements:
    def __init__(self, batch: int) -> None:
        self.batch, self.count = batch, 0
        self.definitions: list[Definition] = []
        self.numbers = [0.0]  # zero comes first, to pad weights with

    def define(self, operation: str, size: int, *operands: Any, matrix: Any = None) -> Tensor:
        ids, self.count = torch.arange(self.count, self.count + size), self.count + size
        flat = tuple(operand.flatten().numpy() for operand in operands)
        weights = None if matrix is None else matrix.numpy()
        self.definitions.append(Definition(operation, ids.numpy(), flat, weights))
        return ids

    def number(self, value: float) -> Tensor:
        if value not in self.numbers:
            self.numbers.append(float(value))
            return torch.tensor(-len(self.numbers))
        return torch.tensor(-1 - self.numbers.index(value))

    def batch_axis(self, shape: Any) -> int | None:
        axes = [axis for axis, size in enumerate(shape) if size % self.batch == 0]
        if len(axes) > 1:
            raise NotCompiled("mixes the sequences of a batch")
        return axes[0] if axes else None

    def of_one_sequence(self, labels: Tensor) -> tuple[Tensor, int]:
        """The ids of one sequence's share, and the batch's axis. All must have the same share."""
        if (axis := self.batch_axis(labels.shape)) is not None:
            first = labels.narrow(axis, 0, labels.shape[axis] // self.batch)
            ids = torch.where(first < 0, first, first // self.batch)
            if torch.equal(self.of_every_sequence(ids, axis), labels):
                return ids, axis
        raise NotCompiled("mixes the sequences of a batch")

    def of_every_sequence(self, ids: Tensor, axis: int) -> Tensor:
        copies = [
            torch.where(ids < 0, ids, ids * self.batch + sequence) for sequence in range(self.batch)
        ]
        return torch.cat(copies, axis)

    def apply(self, operation: str, *operands: Tensor | float) -> Tensor:
        """An element-wise operation, with torch's broadcasting."""
        labels = [
            operand if isinstance(operand, Tensor) else self.number(operand) for operand in operands
        ]
        shares, axes = zip(
            *map(self.of_one_sequence, torch.broadcast_tensors(*labels)), strict=True
        )
        ids = self.define(operation, shares[0].numel(), *shares)
        return self.of_every_sequence(ids.view(shares[0].shape), axes[0])

    def reduce(self, operation: str, labels: Tensor, axes: list[int]) -> Tensor:
        """The `sum` or `amax` over axes of features, which stay with a size of 1."""
        ids, batch_axis = self.of_one_sequence(labels)
        if batch_axis in axes:
            raise NotCompiled("mixes the sequences of a batch")
        last = list(range(-len(axes), 0))
        rows = ids.movedim(axes, last).reshape(-1, math.prod(ids.shape[axis] for axis in axes))
        if operation == "sum" and ids.dim() - 1 not in axes:  # a few vectors, added as wholes
            reduced = reduce(lambda a, b: self.define("add", len(a), a, b), rows.T)
        else:
            reduced = torch.cat([self.define(operation, 1, row) for row in rows])
        shape = [1 if axis in axes else size for axis, size in enumerate(ids.shape)]
        return self.of_every_sequence(reduced.reshape(shape), batch_axis)

    def multiply(self, labels: Tensor, weights: Tensor) -> Tensor:
        """(rows of the batch, in) sequences times (in, out) weights."""
        rows = [
            self.define("product", weights.shape[1], row, matrix=weights.T)
            for row in self.of_one_sequence(labels)[0]
        ]
        return self.of_every_sequence(torch.stack(rows), 0)
