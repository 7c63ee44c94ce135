"""The numba source of a compiled cell's loops. Its values are arrays of vectors of sequences.

A step is a few stages, each of products and then of one fused loop for each width. The tape has a
row for each step, with the state before it and the values that its gradient needs.

Products with the input stay in the step. With sequences in the lanes they are as efficient there
as over all steps at once, and their results need not leave the cache.
"""

import re
from collections import defaultdict
from textwrap import indent

import numpy as np

from explorer.kernels.compiler.program import (
    GIVEN,
    REDUCTIONS,
    Program,
    Value,
    ordered,
    size_of,
    with_offsets,
)

# The rows of a product that are summed in registers together.
ROWS_AT_ONCE = 8
# How many steps' outer products are added to the sums in one pass over them.
STEPS_AT_ONCE = 8

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_NAMES = {"abs": "fabs", "copy": ""}

_HEADER = """\
from math import inf, nan
from explorer.kernels.cpu.activations import erf, exp, log, sigmoid, tanh
from explorer.kernels.cpu.cell_loops import product
from explorer.kernels.cpu.compiling import kernel
from explorer.kernels.cpu.lanes import fill_zeros, gather, scatter, vectors_at, write_sums
from explorer.kernels.cpu.matrices import add_dots
from explorer.kernels.cpu.simd import *

@kernel
"""
_FORWARD = """\
def run(weights, inputs, start, tape, outputs, scratch):
    _, steps, depth, batch = inputs.shape
    groups, unread, work = batch // LANES, steps - outputs.shape[1], vectors(scratch)
    ahead = {tape}
    for index in range(len(weights) * groups):
        trial, group = divmod(index, groups)
        w = pointer(weights) + trial * weights.shape[1]
        gather(vectors_at(tape, index, 0), start, (trial, 0, 0, group), (1, {state}), 0)
        for step in range(steps):
            now, after = vectors_at(tape, index, step), vectors_at(tape, index, step + 1)
            gather(work, inputs, (trial, step, 0, group), (1, depth), 0)
{body}
            if step >= unread:
                scatter(after, outputs, (trial, step - unread, 0, group), (1, {output}), 0)
"""
_BACKWARD = """\
def run(weights, inputs, tape, d_outputs, d_inputs, d_start, totals, sum_vectors, scratch):
    _, steps, depth, batch = inputs.shape
    groups, unread, work = batch // LANES, steps - d_outputs.shape[1], vectors(scratch)
    sums, d_x, ahead = vectors(sum_vectors), work + depth, -{tape}
    for index in range(len(weights) * groups):
        trial, group = divmod(index, groups)
        w = pointer(weights) + trial * weights.shape[1]
        d_next, d_now = d_x + depth, d_x + (depth + {state})
        fill_zeros(d_next, {state})
        for step in range(steps - 1, -1, -1):
            now, slot = vectors_at(tape, index, step), step % {steps_at_once}
            after = now + {tape}
            gather(work, inputs, (trial, step, 0, group), (1, depth), 0)
            if step >= unread:
                given = vectors_at(d_outputs, trial, step - unread) + group
                for i in range({output}):
                    d_next[i] += given[i * groups]
{body}
            d_next, d_now = d_now, d_next
            if d_inputs.size:
                scatter(d_x, d_inputs, (trial, step, 0, group), (1, depth), 0)
            if slot == 0:
                count = min(steps - step, {steps_at_once})
{outer_products}
        scatter(d_next, d_start, (trial, 0, 0, group), (1, {state}), 0)
        if group == groups - 1:
            write_sums(totals, trial, sums)
"""

# A buffer, and an expression for the index of a value's first vector in it.
Place = tuple[str, str | int]


class Source:
    def __init__(self, program: Program) -> None:
        self._program = program
        values = ordered(
            [*program.next_state, *program.d_state, *program.d_inputs, *program.summed]
        )
        tiled = {value: _tiled(value.weights) for value in values if value.weights.size}
        offsets = np.cumsum([0, *map(len, tiled.values())]).tolist()
        self._weight_at = dict(zip(tiled, offsets, strict=False))
        self.weight_places = np.concatenate([np.zeros(0, int), *tiled.values()])
        # A value that is part of the next state is on the tape already.
        self._next_at = dict(with_offsets(program.next_state))
        saved = [value for value in program.saved if value not in self._next_at]
        self._saved_at = dict(with_offsets(saved, program.state_size))
        self.tape_size = program.state_size + size_of(saved)
        # `work` starts with the input, its gradient and two of the state's. It grows as needed.
        self.work_size = self._first_free = 2 * (size_of(program.d_inputs) + program.state_size)

    def forward(self) -> str:
        program, step = self._program, _Step(self._weight_at, self._first_free)
        for value, offset in self._saved_at.items():
            step.store(value, ("now", offset))
        for value, offset in with_offsets(program.next_state):
            step.store(value, ("after", offset))
        return self._filled(_FORWARD, step)

    def backward(self, to_inputs: bool) -> str:
        program, step = self._program, _Step(self._weight_at, self._first_free)
        for row, offsets in ("now", self._saved_at), ("after", self._next_at):
            step.places |= {
                value: (row, offset) for value, offset in offsets.items() if value.operands
            }
        for value, offset in with_offsets(program.d_state):
            step.store(value, ("d_now", offset))
        for value, offset in with_offsets(program.d_inputs if to_inputs else ()):
            step.store(value, ("d_x", offset))
        rings: dict[Value, int] = {}
        lines = []
        for term, offset in zip(program.sums, program.sum_offsets, strict=False):
            if len(term) == 1:
                step.store(term[0], ("sums", offset), "+=")
                continue
            for value in (factor for factor in dict.fromkeys(term) if factor not in rings):
                rings[value] = step.reserve(STEPS_AT_ONCE * value.width)
                step.store(value, ("work", f"{rings[value]} + slot * {value.width}"))
            operands = ", ".join(f"pointer(work + {rings[factor]})" for factor in term)
            shape = f"({term[0].width}, {term[1].width}, count, LANES)"
            lines.append(f"add_dots(pointer(sums + {offset}), {operands}, {shape})")
        return self._filled(_BACKWARD, step, outer_products=indent("\n".join(lines), 16 * " "))

    def _filled(self, template: str, step: "_Step", **parts: str) -> str:
        body, program = indent("\n".join(step.lines()), 12 * " "), self._program
        self.work_size = max(self.work_size, step.work_size)
        sizes = {"state": program.state_size, "output": program.output_size, "tape": self.tape_size}
        return _HEADER + template.format(body=body, steps_at_once=STEPS_AT_ONCE, **sizes, **parts)


class _Step:
    """The statements that compute some values and store them."""

    def __init__(self, weight_at: dict[Value, int], work_size: int) -> None:
        self._weight_at, self.work_size = weight_at, work_size
        # Where values can be read from memory. Those that are here from the start are not computed.
        self.places: dict[Value, Place] = {}
        self._stores: list[tuple[Value, Place, str]] = []

    def reserve(self, size: int) -> int:
        self.work_size += size
        return self.work_size - size

    def store(self, value: Value, place: Place, operator: str = "=") -> None:
        self._stores.append((value, place, operator))

    def lines(self) -> list[str]:
        values = ordered((value for value, *_ in self._stores), known=self.places)
        buffers = dict(zip(GIVEN, ("work", "now", "d_next"), strict=True))
        self.places |= {v: (buffers[v.operation], v.offset) for v in values if v.operation in GIVEN}
        computed = [value for value in values if value.operands]
        self._names = {value: f"v{index}" for index, value in enumerate(computed)}
        self._loop_of = _schedule(computed)
        self._give_places(computed)
        products, starts, loops = (defaultdict(list) for _ in range(3))
        for value in computed:
            loop, name = self._loop_of[value], self._names[value]
            if value.operation == "product":
                out, source = (self._address(side) for side in (value, *value.operands))
                sizes = ", ".join(map(str, value.weights.shape))
                call = f"product({out}, w + {self._weight_at[value]}, {source}, {sizes})"
                products[loop[0]].append(call)
                continue
            if value.operation in REDUCTIONS:
                first = "0.0" if value.operation == "sum" else "-inf"
                starts[loop[0]].append(f"{name} = vector_of({first})")
            loops[loop].append(f"{name} = {self._expression(value, loop)}")
        for value, place, operator in self._stores:
            stage = self._loop_of.get(value, (0,))[0] + (value.operation in REDUCTIONS)
            loop = stage, value.width
            loops[loop].append(f"{_item(place, value.width)} {operator} {self._read(value, loop)}")
        lines = []
        for stage in sorted({*products, *(stage for stage, _ in loops)}):
            lines += [*products[stage], *starts[stage]]
            for width in sorted(width for at, width in loops if at == stage):
                body = "\n".join(loops[stage, width])
                # A pack's tape outgrows the cache. Fetching a step ahead hides the wait for it.
                for item in dict.fromkeys(re.findall(r"\b(?:now|after)\[.*?\]", body)):
                    body += "\nprefetch({} + (ahead + {}))".format(*item[:-1].split("["))
                lines += (
                    [f"for i in range({width}):", indent(body, 4 * " ")] if width > 1 else [body]
                )
        return lines

    def _give_places(self, computed: list[Value]) -> None:
        """Products write to memory, and values that leave their loop must be kept there too."""
        for value in (found for found in computed if found.operation == "product"):
            self.places[value] = (
                "work",
                self.reserve(-(-value.width // ROWS_AT_ONCE) * ROWS_AT_ONCE),
            )
        for value, place, operator in self._stores:
            if operator == "=":
                self.places.setdefault(value, place)
        for user in computed:
            for value in (
                operand
                for operand in user.operands
                if operand.operands and operand not in self.places
            ):
                is_near = self._loop_of[value] == self._loop_of[user] or value.width == 1
                if user.operation == "product" or not is_near:
                    self.places[value] = "work", self.reserve(value.width)
                    self.store(value, self.places[value])

    def _expression(self, value: Value, loop: tuple[int, int]) -> str:
        operands = [self._read(operand, loop) for operand in value.operands]
        if value.operation in REDUCTIONS:
            form = "{} + {}" if value.operation == "sum" else "at_least({}, {})"
            return form.format(self._names[value], *operands)
        if value.operation in _INFIX:
            return f" {_INFIX[value.operation]} ".join(operands)
        return f"{_NAMES.get(value.operation, value.operation)}({', '.join(operands)})"

    def _read(self, value: Value, loop: tuple[int, int]) -> str:
        if value.operation == "number":
            return f"vector_of({value.number})"
        if value.operation == "weight":
            return f"vector_of({_item(('w', self._weight_at[value]), value.width)})"
        is_named = value in self._names and value.operation != "product"
        if is_named and (value.width == 1 or self._loop_of[value] == loop):
            return self._names[value]
        return _item(self.places[value], value.width)

    def _address(self, value: Value) -> str:
        return "{} + ({})".format(*self.places[value])


def _schedule(computed: list[Value]) -> dict[Value, tuple[int, int]]:
    """The stage and the width of each value's loop. A reduction is in the loop of its operand."""

    def width(value: Value) -> int:
        return value.operands[0].width if value.operation in REDUCTIONS else value.width

    def wait(value: Value, user: Value) -> bool:
        """Whether the user needs a later stage. Products come first in one, then narrow loops."""
        return user.operation == "product" or value.operation in REDUCTIONS

    stages: dict[Value, int] = {}
    users = defaultdict(list)
    for value in computed:
        earlier = [operand for operand in value.operands if operand in stages]
        stages[value] = max(
            (stages[operand] + wait(operand, value) for operand in earlier), default=0
        )
        for operand in earlier:
            users[operand].append(value)
    # A value that is computed just before its first use need not go through memory.
    for value in reversed(computed):
        stages[value] = min(
            (stages[user] - wait(value, user) for user in users[value]), default=stages[value]
        )
    return {value: (stage, width(value)) for value, stage in stages.items()}


def _item(place: Place, width: int) -> str:
    return f"{place[0]}[{place[1]}{' + i' * (width > 1)}]"


def _tiled(weights: np.ndarray) -> np.ndarray:
    if weights.ndim == 1:
        return weights
    padded = np.pad(weights, ((0, -len(weights) % ROWS_AT_ONCE), (0, 0)))
    return padded.reshape(-1, ROWS_AT_ONCE, padded.shape[1]).transpose(0, 2, 1).ravel()
