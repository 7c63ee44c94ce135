"""Sparing a user's mixer the steps that are not scored, as the built-in layers do.

The mixer first runs on the whole sequences, as far as its last recurrence from `explorer.ops`. It
then runs on the last steps alone, where each recurrence returns the end of its earlier result, and
a last `delta_rule` takes its queries. That is right if the queries, and all that follows the
recurrences, look back only a few steps and act alike at every step. It is tested beforehand, and
again as the weights train. Evaluation never takes this shortcut.
"""

import math
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from explorer import ops
from explorer.kernels import Kernels
from explorer.kernels.one_trial import on_kernels
from explorer.models.call import Call

Mixer = Callable[[Tensor], Tensor]
# For each of the ops, the operand that has the shape of its result.
SHAPED_AS = {ops._scan: 1, ops._delta_rule: 2, ops._convolve: 0}
# The steps before the scored ones that a short convolution may need.
MARGIN = 4


class _Finished(BaseException):
    """Not an `Exception`, so that no handler in the user's code catches it."""


class Replacing(TorchFunctionMode):
    """Gives each call of these functions to `replacement(index, function, operands)`."""

    def __init__(
        self,
        replacement: Callable[[int, Any, Any], Tensor],
        functions: Container[Any] = (ops._scan, ops._delta_rule),
    ) -> None:
        super().__init__()
        self._replacement, self._functions, self.calls = replacement, functions, 0

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self._functions:
            return func(*args, **(kwargs or {}))
        self.calls += 1
        return self._replacement(self.calls - 1, func, args)


def stand_in(index: int, function: Any, operands: Any) -> Tensor:
    """A quick result of the right shape, whose steps each depend on that step of the call."""
    like, given = (
        operands[SHAPED_AS[function]],
        operands[: 1 if function is ops._convolve else None],
    )
    steps = sum(it.reshape(*it.shape[:2], -1).sum(2) for it in given if it is not None)
    return (like.movedim((0, 1), (-2, -1)) + steps).movedim((-2, -1), (0, 1)).contiguous()


def last_outputs(mixer: Mixer, inputs: Tensor, keep: int, calls: int) -> Tensor:
    """The outputs of `keep` + MARGIN steps, of which the last `keep` are right.

    `calls` comes from `calls_if_local`.
    """
    ends: list[Any] = []

    def record(index: int, function: Any, operands: Any) -> Tensor:
        is_last = index == calls - 1
        if is_last and function is ops._delta_rule:
            ends.append(operands[1:])
        else:
            ends.append(_last(result := function(*operands), keep + MARGIN))
        if is_last:
            raise _Finished
        return result

    def replay(index: int, function: Any, operands: Any) -> Tensor:
        end = ends[index]
        return end if isinstance(end, Tensor) else function(operands[0], *end)

    last_inputs = _last(inputs, keep + MARGIN)
    with suppress(_Finished), Replacing(record):
        mixer(inputs)
    with Replacing(replay):
        return mixer(last_inputs)


def calls_if_local(mixer: Mixer, inputs: Tensor, keep: int) -> int:
    """How many recurrences the mixer calls, or 0 if `last_outputs` is seen to be wrong for it.

    Earlier steps are ones and then NaNs, in the inputs and in the recurrences' results. A NaN comes
    through a weight of zero or a closed ReLU, and a number through a comparison.
    """
    return min(_calls_if_same(mixer, inputs, keep, earlier) for earlier in (1.0, math.nan))


def _calls_if_same(mixer: Mixer, inputs: Tensor, keep: int, earlier: float) -> int:
    ends, generator = [], torch.Generator().manual_seed(0)

    def drawn(like: Tensor) -> Tensor:
        if like.shape[1] != inputs.shape[1]:
            raise ValueError("time is not its second axis")
        values = torch.rand(like.shape, generator=generator).to(like)
        values[:, : -keep - MARGIN] = earlier
        ends.append(values[:, -keep - MARGIN :].clone())
        return values

    def asked(values: Tensor, function: Any, operands: Any) -> Tensor:
        if function is ops._scan:
            return values
        return (
            values + operands[0] @ torch.linspace(1, 2, operands[0].shape[-1]).to(values)[:, None]
        )

    try:
        with Replacing(lambda _, f, given: asked(drawn(given[SHAPED_AS[f]]), f, given)) as whole:
            expected = mixer(drawn(inputs))[:, -keep:]
        with Replacing(lambda index, *call: asked(ends[index + 1], *call)) as short:
            actual = mixer(ends[0])[:, -keep:]
        is_same = actual.shape == expected.shape and short.calls == whole.calls
        return whole.calls * bool(is_same and (actual - expected).norm() < 1e-5 * expected.norm())
    except Exception:  # it cannot take short sequences, or NaNs
        return 0


@on_kernels(sequences=1)
def _last(kernels: Kernels, sequences: Tensor, keep: int) -> Tensor:
    return Call(kernels, keep).last(sequences).clone()
