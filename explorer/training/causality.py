"""Whether a trained model's answers depend on later inputs, and so may have been read off them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from explorer.space import Curve
from explorer.tasks import Task
from explorer.training.pack import Pack

# Each cut costs the forward pass of one sequence. There is one at every step if this share of the
# sequences that training saw allows, and a few more where the sequences are short.
_SHARE, _FEWEST = 1 / 20, 64
# An FFT, or a maximum taken over all steps, passes later inputs' rounding errors on to earlier
# outputs, and large weights magnify those. So a change counts only if it is this many times that
# from a relative change in the weights of about one rounding error.
_MARGIN, _ROUNDING, _ROUNDING_IN_16_BITS, _TOLERANCE = 10, 1e-6, 1e-3, 1e-5


class Precision(TorchFunctionMode):
    """Notices whether any result has only 16 bits."""

    is_half = False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.is_half |= isinstance(result, Tensor) and result.dtype in (torch.half, torch.bfloat16)
        return result


def relative_change(outputs: Tensor, usual: Tensor) -> Tensor:
    """Of each output, beside its own and a typical size, so that a masked logit hides no other."""
    sizes = usual.abs().nan_to_num(0, 0, 0)
    typical = sizes.flatten(1).median(1).values.view(-1, 1, 1, 1)
    return ((outputs - usual).abs() / (sizes + typical)).nan_to_num(0, 0, 0)


def may_see_ahead(curve: Curve, task: Task) -> bool:
    """A cell is given one step at a time. A whole model may look ahead where that tells nothing."""
    role = getattr(curve.architecture, "key", None)
    return task.tested.scored > 1 and (role == "mixer" or (role == "name" and task.shows_answers))


def sees_ahead(pack: Pack, sequences_trained: int) -> np.ndarray:
    """For each trial, whether its scored outputs up to a step change with the inputs after it.

    Each held-out sequence is cut at a step of its own, and continued by another sequence's inputs.
    """
    task, found = pack.task.tested, torch.zeros(len(pack), dtype=torch.bool)
    first, budget = task.length - task.scored, max(int(sequences_trained * _SHARE), _FEWEST)
    places = first + 1 + torch.randperm(task.scored - 1, generator=torch.Generator().manual_seed(0))
    # The borders of chunks go first: those are at the steps with the most factors of two.
    places = places[(places & -places).argsort(descending=True, stable=True)]
    cuts = places[torch.arange(min(max(len(places), _FEWEST), budget)) % len(places)]
    inputs = pack.examples(next(pack.feed.held_out()), pack.seed_of)[0][:, :, :_FEWEST]
    usual, count = pack.answers(inputs), inputs.shape[2]
    for own in cuts.repeat(2)[: -(-len(cuts) // count) * count].split(count):
        found |= _leaks(pack, inputs, usual, own.to(inputs.device))
    return found.numpy()


def _continuations(inputs: Tensor, cuts: Tensor) -> Tensor:
    """For each sequence, another that differs from it right at its cut, if there is one."""
    count = len(cuts)
    if count == 1:  # it is continued by its own inputs, a step late
        return inputs.roll(1, 1)
    own = torch.arange(count, device=cuts.device)
    others = (own[:, None] + own[1:]) % count
    differs = inputs[0, cuts[:, None], others] != inputs[0, cuts, own][:, None]
    differs = differs.view(*others.shape, -1).any(2)
    return inputs[:, :, others[own, differs.byte().argmax(1)]]


def _leaks(pack: Pack, inputs: Tensor, usual: Tensor, cuts: Tensor) -> Tensor:
    steps = torch.arange(inputs.shape[1], device=inputs.device)[:, None, None]

    def change(outputs: Tensor, cuts: Tensor) -> Tensor:
        """The total change of the outputs before each sequence's cut, (trial, sequence)."""
        is_later = steps[-usual.shape[1] :] >= cuts[:, None]
        return relative_change(outputs, usual).masked_fill(is_later, 0).sum((1, 3))

    def tested(cuts: Tensor) -> tuple[Tensor, Tensor]:
        """Which trials' outputs move by more than rounding explains, and at which cut most."""
        is_later = (steps >= cuts[:, None]).view(*inputs.shape[1:3], *[1] * (inputs.dim() - 3))
        changed = torch.where(is_later, _continuations(inputs, cuts), inputs)
        moved = change(pack.answers(changed), cuts)
        if (suspects := moved.amax(1) > _TOLERANCE * usual.shape[3]).any():
            with Precision() as precision:
                pack.answers(inputs)
            jitter = _ROUNDING_IN_16_BITS if precision.is_half else _ROUNDING
            rounding = change(pack.answers(inputs, jitter), cuts)
            suspects &= moved.amax(1) > _MARGIN * rounding.amax(1)
        return suspects, cuts[moved.argmax(1)]

    suspects, worst = tested(cuts)
    found = torch.zeros_like(suspects)
    # A model that mixes the sequences of a batch saw their changes too, so all are cut alike.
    for cut in worst[suspects].unique():
        found |= suspects & (worst == cut) & tested(cut.expand_as(cuts))[0]
    return found.cpu()
