"""Whether a trained model's answers depend on later inputs, and so may have been read off them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from explorer.space import Curve
from explorer.tasks import Task
from explorer.training.pack import Pack

# The check runs two forward passes on this share of the sequences that training saw.
_SHARE, _FEWEST, _MOST = 1 / 100, 8, 256
# An FFT, or a maximum taken over all steps, passes later inputs' rounding errors on to earlier
# outputs, and large weights magnify those. So a change counts only if it is this many times that
# from a relative change of `_ROUNDING` in the weights, and above `_TOLERANCE` of the outputs.
_MARGIN, _ROUNDING, _TOLERANCE = 10, 1e-6, 1e-5


def may_see_ahead(curve: Curve, task: Task) -> bool:
    """A cell is given one step at a time. A whole model may look ahead where that tells nothing."""
    role = getattr(curve.architecture, "key", None)
    return task.tested.scored > 1 and (role == "mixer" or (role == "name" and task.shows_answers))


def sees_ahead(pack: Pack, sequences_trained: int) -> np.ndarray:
    """For each trial, whether its scored outputs up to a step change with the inputs after it.

    Each held-out sequence is cut at a step of its own, and continued by another sequence's inputs.
    """
    task, found = pack.task.tested, torch.zeros(len(pack), dtype=torch.bool)
    wanted = min(max(int(sequences_trained * _SHARE), _FEWEST), _MOST)
    generator, first = torch.Generator().manual_seed(0), task.length - task.scored
    places = first + 1 + torch.randperm(task.scored - 1, generator=generator)
    done = 0
    for batch in pack.feed.held_out():
        inputs = pack.examples(batch, pack.seed_of)[0][:, :, : wanted - done]
        cuts = places[(done + torch.arange(inputs.shape[2])) % len(places)].to(inputs.device)
        found |= _leaks(pack, inputs, cuts, first)
        if (done := done + len(cuts)) >= wanted:
            break
    return found.numpy()


def _leaks(pack: Pack, inputs: Tensor, cuts: Tensor, first: int) -> Tensor:
    usual = pack.answers(inputs)
    steps = torch.arange(inputs.shape[1], device=inputs.device)[:, None]

    def change(cuts: Tensor, answers: Callable[[Tensor], Tensor]) -> Tensor:
        """The total change of the outputs before each sequence's cut, (trial, sequence)."""
        is_later = (steps >= cuts)[..., None]
        difference = (answers(is_later) - usual).abs().nan_to_num(0, 0, 0)
        return difference.masked_fill(is_later[first:], 0).sum((1, 3))

    def with_other_ends(is_later: Tensor) -> Tensor:
        return pack.answers(torch.where(is_later, inputs.roll(1, 2), inputs))

    def is_large(cuts: Tensor, moved: Tensor) -> Tensor:
        size = change(cuts, lambda _: 2 * usual).sum(1)
        if not (suspects := moved.sum(1) > _TOLERANCE * size).any():
            return suspects
        rounding = change(cuts, lambda _: pack.answers(inputs, _ROUNDING)).sum(1)
        return suspects & (moved.sum(1) > _MARGIN * rounding)

    moved = change(cuts, with_other_ends)
    suspects = is_large(cuts, moved)
    found = torch.zeros_like(suspects)
    # A model that mixes the sequences of a batch saw their changes too, so all are cut alike.
    worst = cuts[moved.argmax(1)]
    for cut in worst[suspects].unique():
        alike = cut.expand_as(cuts)
        found |= suspects & (worst == cut) & is_large(alike, change(alike, with_other_ends))
    return found.cpu()
