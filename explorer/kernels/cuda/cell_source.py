"""The Triton source of a compiled cell's loops. A program carries ROWS sequences of one trial.

A value is a (ROWS, width) tile, padded to a power of two, and the state stays in registers. The
loops do only what is sequential: products of the input run before them, and products that no
earlier step needs run after them, for all steps at once.

Buffers are (trial, time, batch, feature). `early` has the products of the input, `tape` each step's
state and saved values, and `terms` what the backward loop leaves for the products after it.
"""

from textwrap import indent

import numpy as np
import triton

from explorer.kernels.compiler.program import SHARED, Program, Value, ordered, size_of, with_offsets

ROWS = 16

_FORMS = {
    **{
        name: f"{{}} {sign} {{}}"
        for name, sign in zip(("add", "sub", "mul", "div"), "+-*/", strict=True)
    },
    **{
        name: f"tl.{name}({{}})"
        for name in ("exp", "log", "sigmoid", "erf", "sin", "cos", "abs", "floor")
    },
    **{
        name: f"tl.where({{}} {relation} {{}}, 1.0, 0.0)"
        for name, relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items()
    },
    "ne": "tl.where({} == {}, 0.0, 1.0)",
    "where": "tl.where({0} == 0, {2}, {1})",
    "sqrt": "tl.sqrt_rn({})",
    "tanh": "tanh({})",
}
_HEADER = """\
import triton
import triton.language as tl
from explorer.kernels.cuda.tiles import locate, tanh, when

@triton.jit(do_not_specialize=["steps", "batch", "keep", "input_stride"])
def {name}(weights, inputs, tape, {buffers},
           steps, batch, keep, input_stride, SAVING: tl.constexpr):
    trial, first = locate(batch, {rows})
    rows = tl.arange(0, {rows})[:, None]
    present = rows < (batch - first).to(tl.int32)
    weights += trial * {weights}
    own = trial * batch + first + rows
{before}
    for done in range(steps):
        step = {step}
        at = (trial * steps + step) * batch + first + rows
        scored = (trial * keep + keep - steps + step) * batch + first + rows
        is_scored = step >= steps - keep
        x = inputs + (trial * input_stride + step * batch + first + rows) * {depth}
{body}
{after}
"""


class Source:
    def __init__(self, program: Program) -> None:
        self._program = program
        forward = ordered(program.next_state)
        of_state = _following(forward, program.state)
        # The products that run before the loops, and everything that runs after them.
        self.early = [
            value for value in forward if value.operation == "product" and value not in of_state
        ]
        results = [*program.d_inputs, *program.summed]
        backward = ordered([*program.d_state, *results], known=forward)
        needed = set(ordered(program.d_state))
        late = _following(
            backward, [v for v in backward if v.operation == "product" and v not in needed]
        )
        self.tape = [*program.state, *program.saved]
        wanted = [
            *results,
            *(operand for value in backward if value in late for operand in value.operands),
        ]
        elsewhere = {*late, *self.tape}
        self.terms = [
            value
            for value in dict.fromkeys(wanted)
            if value not in elsewhere and value.operation not in ("input", *SHARED)
        ]
        with_weights = [value for value in (*forward, *backward) if value.weights.size]
        offsets = np.cumsum([0, *(value.weights.size for value in with_weights)]).tolist()
        self.weight_at = dict(zip(with_weights, offsets, strict=False))
        # A product's weights lie as (in, out).
        self.weight_places = np.concatenate(
            [*(value.weights.T.ravel() for value in with_weights), [0]]
        )
        inside = ordered(program.next_state, self.early), self._backward_values()
        # The floats of shared memory that the larger loop's matrices take, and its widest tile.
        self.matrix_floats = max(
            sum(
                _padded(value.width) * _padded(value.operands[0].width)
                for value in own
                if value.operation == "product"
            )
            for own in inside
        )
        self.widest = max(_padded(value.width) for own in inside for value in own)

    def forward(self) -> str:
        program, kernel = (
            self._program,
            _Kernel(self.weight_at, _pointers("early", "at", self.early)),
        )
        for value, pointers in _pointers("start", "own", program.state).items():
            kernel.before.append(f"{kernel.name(value)} = {kernel.load(value, pointers)}")
        kernel.compute(ordered([*program.next_state, *self.tape], [*program.state, *self.early]))
        stores = [kernel.store(*placed) for placed in _pointers("tape", "at", self.tape).items()]
        kernel.body += ["if SAVING:", indent("\n".join(stores), 4 * " ")]
        for value, offset in self._outputs(program.next_state):
            pointers = f"outputs + scored * {program.output_size} + {offset}"
            store = kernel.store(value, pointers, if_scored=True)
            kernel.body.append(store)
        kernel.carry(program.state, program.next_state)
        return self._filled(kernel, name="forward", buffers="early, start, outputs", step="done")

    def backward(self) -> str:
        program = self._program
        kernel = _Kernel(self.weight_at, _pointers("tape", "at", self.tape))
        for value, pointers in _pointers("d_start", "own", program.d_next).items():
            zeros = f"tl.zeros(({ROWS}, {_padded(value.width)}), tl.float32)"
            kernel.before.append(f"{kernel.name(value)} = {zeros}")
            kernel.after.append(kernel.store(value, pointers))
        for value, offset in self._outputs(program.d_next):
            pointers = f"d_outputs + scored * {program.output_size} + {offset}"
            kernel.body.append(f"{kernel.name(value)} += {kernel.load(value, pointers, True)}")
        kernel.compute(self._backward_values())
        stores = [kernel.store(*placed) for placed in _pointers("terms", "at", self.terms).items()]
        kernel.body += stores
        kernel.carry(program.d_next, program.d_state)
        buffers = "d_outputs, terms, d_start"
        return self._filled(kernel, name="backward", buffers=buffers, step="steps - 1 - done")

    def _outputs(self, state: list[Value]) -> list[tuple[Value, int]]:
        return [(value, at) for value, at in with_offsets(state) if at < self._program.output_size]

    def _backward_values(self) -> list[Value]:
        program = self._program
        return ordered([*program.d_state, *self.terms], [*program.d_next, *self.tape])

    def _filled(self, kernel: "_Kernel", **parts: str) -> str:
        return _HEADER.format(
            rows=ROWS,
            weights=len(self.weight_places),
            depth=size_of(self._program.d_inputs),
            before=indent("\n".join([*kernel.units.values(), *kernel.before]), 4 * " "),
            body=indent("\n".join(kernel.body), 8 * " "),
            after=indent("\n".join(kernel.after), 4 * " "),
            **parts,
        )


class _Kernel:
    """The statements before, inside and after one time loop."""

    def __init__(self, weight_at: dict[Value, int], in_memory: dict[Value, str]) -> None:
        self._weight_at, self._in_memory = weight_at, in_memory
        self._names: dict[Value, str] = {}
        self.units: dict[int, str] = {}
        self.before: list[str] = []
        self.body: list[str] = []
        self.after: list[str] = []

    def name(self, value: Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def load(self, value: Value, pointers: str, if_scored: bool = False) -> str:
        """`pointers` lead to the value's first feature in each sequence."""
        return "tl.load({}, {}, other=0.0)".format(*self._tile(value, pointers, if_scored))

    def store(self, value: Value, pointers: str, if_scored: bool = False) -> str:
        tile, mask = self._tile(value, pointers, if_scored)
        return f"tl.store({tile}, {self.read(value)}, {mask})"

    def read(self, value: Value) -> str:
        """A value's name. One that lies in memory is loaded at its first use."""
        if value not in self._names:
            pointers = self._in_memory.get(value, f"x + {value.offset}")
            self.body.append(f"{self.name(value)} = {self.load(value, pointers)}")
        return self._names[value]

    def compute(self, values: list[Value]) -> None:
        for value in values:
            if value.operation != "input":
                expression = self._expression(value, *map(self.read, value.operands))
                self.body.append(f"{self.name(value)} = {expression}")

    def carry(self, targets: list[Value], values: list[Value]) -> None:
        names = [", ".join(map(self.read, side)) for side in (targets, values)]
        self.body.append(" = ".join(names))

    def _expression(self, value: Value, *operands: str) -> str:
        operation, units = value.operation, self._units(value.width)
        if operation == "number":
            return f"tl.full(({ROWS}, 1), float('{value.number}'), tl.float32)"
        if operation == "weight":
            pointers = f"weights + {self._weight_at[value]} + {units}"
            load = f"tl.load({pointers}, {units} < {value.width}, other=0.0)"
            return f"tl.broadcast_to({load}, ({ROWS}, {_padded(value.width)}))"
        if operation == "copy":
            return f"tl.broadcast_to({operands[0]}, ({ROWS}, {_padded(value.width)}))"
        if operation in _FORMS:
            return _FORMS[operation].format(*operands)
        # The padding may hold anything, even a NaN, and must not reach a sum.
        (operand,), depth = operands, value.operands[0].width
        if depth < _padded(depth):
            neutral = "float('-inf')" if operation == "amax" else 0.0
            operand = f"tl.where({self._units(depth)} < {depth}, {operand}, {neutral})"
        if operation != "product":
            return f"tl.{'sum' if operation == 'sum' else 'max'}({operand}, 1)[:, None]"
        matrix, sources = f"m{len(self.before)}", f"tl.arange(0, {_padded(depth)})[:, None]"
        pointers = f"weights + {self._weight_at[value]} + {sources} * {value.width} + {units}"
        mask = f"({sources} < {depth}) & ({units} < {value.width})"
        self.before.append(f"{matrix} = tl.load({pointers}, {mask}, other=0.0)")
        return f"tl.dot({operand}, {matrix}, input_precision='ieee')"

    def _tile(self, value: Value, pointers: str, if_scored: bool) -> tuple[str, str]:
        units = self._units(value.width)
        mask = f"present & ({units} < {value.width})"
        return f"{pointers} + {units}", f"when(is_scored, {mask})" if if_scored else mask

    def _units(self, width: int) -> str:
        padded = _padded(width)
        self.units[padded] = f"units{padded} = tl.arange(0, {padded})[None, :]"
        return f"units{padded}"


def _pointers(buffer: str, row: str, values: list[Value]) -> dict[Value, str]:
    """Where each value starts, in a buffer whose rows hold them all."""
    return {
        value: f"{buffer} + {row} * {size_of(values)} + {at}" for value, at in with_offsets(values)
    }


def _padded(width: int) -> int:
    """`tl.dot` takes no fewer than 16."""
    return 1 if width == 1 else max(16, triton.next_power_of_2(width))


def _following(values: list[Value], sources: list[Value]) -> set[Value]:
    """The sources, and the values that depend on them."""
    found = set(sources)
    for value in values:
        if found.intersection(value.operands):
            found.add(value)
    return found
