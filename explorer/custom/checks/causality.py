"""Whether a user's module leaks information from later steps, or between a batch's sequences."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from explorer.custom.checks.rehearsal import LIFTED, NEAR, Rehearsal
from explorer.training.causality import Precision, relative_change
from explorer.training.shared_state import undone

# An index into (trial, time, batch, feature).
Part = tuple[slice | int, ...]
_EVERY = slice(None)
# It is not zero, since an FFT spreads its rounding everywhere.
_TOLERANCE, _TOLERANCE_IN_16_BITS = 1e-3, 0.2


class _WithoutDropout(Precision):
    """Where later inputs decide how many numbers are drawn, they would move the earlier masks."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_dropout = func is torch.nn.functional.dropout and args
        return args[0] if is_dropout else super().__torch_function__(func, _, args, kwargs)


def looks_ahead(rehearsal: Rehearsal) -> bool:
    """Whether changing later inputs changes an earlier output, in training or in evaluation.

    A layer that works in chunks may leak only inside one, so the time is cut at several steps.
    """
    length = rehearsal.task.length
    steps = {1, length // 2, length - 1} - {0, length}
    cuts = [((_EVERY, slice(step, None)), (_EVERY, slice(step))) for step in steps]
    return any(_leaks(rehearsal, cuts, training) for training in (True, False))


def mixes_sequences(rehearsal: Rehearsal) -> bool:
    """Whether, in evaluation, one sequence of a batch changes the outputs of the others."""
    return _leaks(rehearsal, [((_EVERY, _EVERY, 1), (_EVERY, _EVERY, slice(0, None, 2)))], False)


def _leaks(rehearsal: Rehearsal, pairs: Sequence[tuple[Part, Part]], training: bool) -> bool:
    """Whether, for any pair, a change to its first part of the inputs moves its second part."""

    def outputs(row: int, inputs: Tensor) -> Tensor:
        with undone(rehearsal.info.curve.own_parts, rehearsal.info.files):
            network = rehearsal.alone(row)
            with mode:
                return rehearsal.outputs(network, inputs, training).detach()

    mode = _WithoutDropout()
    for row in (NEAR, LIFTED):
        usual = outputs(row, rehearsal.inputs)
        for source, target in pairs:
            changed = rehearsal.inputs.clone()
            changed[source] = rehearsal.others(changed[source])
            change = relative_change(outputs(row, changed), usual)[target].max()
            if change > (_TOLERANCE_IN_16_BITS if mode.is_half else _TOLERANCE):
                # Nothing follows from a change if the same inputs give one too.
                return torch.allclose(outputs(row, rehearsal.inputs), usual, equal_nan=True)
    return False
