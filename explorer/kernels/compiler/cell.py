"""A cell that runs on generated loops, once they have been checked against the cell itself."""

from collections.abc import Collection, Mapping
from functools import cached_property
from textwrap import shorten

import torch
from torch import Tensor, fx

from explorer.kernels.compiler.compiled import Compiled, LoopsOf
from explorer.kernels.compiler.lowering import Lowered
from explorer.kernels.compiler.pieces import build_program
from explorer.kernels.compiler.program import Program
from explorer.kernels.compiler.tracing import NotCompiled, Step, items_of, like, trace
from explorer.kernels.limits import DoesNotFit

Weights = Mapping[str, Tensor]

_CHECKED_STEPS = 4
# Far above float32's rounding over those steps, and far below any real mistake.
_TOLERANCE = 1e-3
# A gradient this large shows any clipping of a weight's gradient, which must happen at each step.
_CHECKED_GRADIENT = 1e4


class TracedCell:
    """`example` is one trial's weights. `step` must be a pure function of its arguments."""

    def __init__(
        self, name: str, step: Step, example: Weights, trained: Collection[str], input_size: int
    ) -> None:
        self.name, self._step, self._input_size = name, step, input_size
        self._trained = list(trained)
        self._example = {
            n: nudged(weight) if n in trained else weight for n, weight in example.items()
        }
        self._loops: dict[tuple[LoopsOf, torch.device], Compiled] = {}
        # For those loops and a batch size: why they cannot be used, or None.
        self._faults: dict[tuple[LoopsOf, torch.device, int], str | None] = {}

    def plain(self, weights: Weights, inputs: Tensor, keep: int) -> Tensor:
        """The reference: a loop over the step, for all trials at once."""
        given = {name: weights[name] for name in self._example}
        trials = len(given[self._trained[0]])
        return torch.vmap(self._unrolled)(given, inputs.expand(trials, -1, -1, -1), keep=keep)

    def compiled(self, loops_of: LoopsOf, weights: Weights, inputs: Tensor, keep: int) -> Tensor:
        """The same as `plain`. Raises `DoesNotFit` if the compiler does not cover the cell."""
        # A step may do something else at another batch size, so each one is checked.
        if (key := (loops_of, inputs.device, inputs.shape[2])) not in self._faults:
            # The plain loop must find the random numbers as they were.
            with torch.random.fork_rng([inputs.device] * inputs.is_cuda):
                self._faults[key] = self._find_fault(*key)
        if fault := self._faults[key]:
            raise DoesNotFit(f"{self.name} is not compiled: it {fault}")
        return self._run(self._loops[key[:2]], weights, inputs, keep)

    @cached_property
    def _translation(self) -> tuple[Lowered, Program, dict[fx.Node, Tensor]]:
        lowered = Lowered(trace(self._step, self._example, self._trained, self._input_size))
        return lowered, *build_program(lowered)

    @cached_property
    def _starts_at_zero(self) -> bool:
        """Whether no state means zeros. If not, the first step runs in plain torch."""
        inputs = self._inputs(1, 16, next(iter(self._example.values())).device)[0]
        inputs = inputs * torch.logspace(-2, 3, len(inputs)).to(inputs)[:, None]
        first = self._step(self._example, inputs, None)
        zeros = like(first, [torch.zeros_like(item) for item in items_of(first)])
        pairs = zip(
            items_of(first), items_of(self._step(self._example, inputs, zeros)), strict=True
        )
        return all(a.allclose(b, 1e-6, 1e-30) for a, b in pairs)

    def _unrolled(self, weights: Weights, inputs: Tensor, keep: int) -> Tensor:
        state, outputs = None, []
        for x in inputs.unbind(0):
            state = self._step(weights, x, state)
            outputs.append(items_of(state)[0])
        return torch.stack(outputs[-keep:])

    def _run(self, compiled: Compiled, weights: Weights, inputs: Tensor, keep: int) -> Tensor:
        given, steps = {name: weights[name] for name in self._example}, inputs.shape[1]
        if self._starts_at_zero:
            return compiled.run(given, inputs, None, min(keep, steps))

        def first_step(own: Weights, x: Tensor) -> Tensor:
            return torch.cat(
                [item.reshape(len(x), -1) for item in items_of(self._step(own, x, None))], 1
            )

        trials = len(given[self._trained[0]])
        start = torch.vmap(first_step)(given, inputs[:, 0].expand(trials, -1, -1))[:, None]
        outputs = [start[..., : compiled.program.output_size]] if keep >= steps else []
        if steps > 1:
            outputs.append(compiled.run(given, inputs[:, 1:], start, min(keep, steps - 1)))
        return torch.cat(outputs, 1)

    def _inputs(self, steps: int, batch: int, device: torch.device) -> Tensor:
        shape, generator = (steps, batch, self._input_size), torch.Generator().manual_seed(1)
        return torch.rand(shape, generator=generator).to(device)

    def _find_fault(self, loops_of: LoopsOf, device: torch.device, batch: int) -> str | None:
        try:
            if (loops_of, device) not in self._loops:
                lowered, program, places = self._translation
                loops = loops_of(program, device)
                self._loops[loops_of, device] = Compiled(lowered, program, places, loops, device)
            with torch.enable_grad():
                self._check(self._loops[loops_of, device], device, batch)
        except NotCompiled as reason:
            return str(reason)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # if it is the cell's own, the plain loop will raise it again
            if "_local_scalar_dense" in (cause := str(error)):
                return "reads a tensor's value in Python, with `if`, `item` or the like"
            cause = shorten(cause.strip().partition("\n")[0], 120, placeholder="…")
            return f"cannot be traced ({type(error).__name__}: {cause})"
        return None

    def _check(self, compiled: Compiled, device: torch.device, batch: int) -> None:
        inputs = self._inputs(_CHECKED_STEPS, batch, device).requires_grad_()
        weights = {name: weight.to(device, copy=True) for name, weight in self._example.items()}
        leaves = [inputs, *(weights[name].requires_grad_() for name in self._trained)]
        pack = {name: weight[None] for name, weight in weights.items()}
        ours = self._run(compiled, pack, inputs[None], _CHECKED_STEPS)[0]
        theirs = self._unrolled(weights, inputs, _CHECKED_STEPS)
        mix = torch.randn(theirs.shape, generator=torch.Generator().manual_seed(2)).to(device)
        actual, expected = (
            torch.autograd.grad(outputs, leaves, _CHECKED_GRADIENT * mix, materialize_grads=True)
            for outputs in (ours, theirs)
        )
        if not all(values.isfinite().all() for values in (theirs, *expected)):
            raise NotCompiled("is not finite on random inputs, so no check of it is possible")
        # A gradient that should cancel to zero is all rounding errors.
        floor = 1e-3 * max(gradient.norm() for gradient in expected)
        for a, b, least in (
            (ours, theirs, 0),
            *zip(actual, expected, [floor] * len(leaves), strict=True),
        ):
            if not (a - b).norm() <= _TOLERANCE * max(b.norm(), least):
                raise NotCompiled("gives other numbers than its trace does")


def example_weights(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """Draw one trial's weights from U(±1/√fan-in), to trace and check a built-in cell with."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: (2 * torch.rand(shape, generator=generator) - 1) / shape[-1] ** 0.5
        for name, shape in shapes.items()
    }


def append_mask(inputs: Tensor, mask: Tensor | None) -> Tensor:
    """Append a (trial, batch, unit) mask to the features of every step, so that a cell sees it."""
    if mask is None:
        return inputs
    repeated = mask[:, None].expand(-1, inputs.shape[1], -1, -1)
    return torch.cat([inputs.expand(len(mask), -1, -1, -1), repeated], -1)


def nudged(weights: Tensor) -> Tensor:
    """A little off these weights, and away from zero, which would hide what they multiply."""
    generator, weights = torch.Generator().manual_seed(weights.numel()), weights.detach()
    noise = 0.1 * torch.randn(weights.shape, generator=generator).to(weights)
    if weights.is_complex():
        return weights + noise
    small = weights + torch.where(weights < 0, -noise.abs(), noise.abs())
    return torch.where(weights.abs() < 0.01, small, weights * (1 + noise))
