"""A linear layer from one number to one number is a convolution with its impulse response."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from explorer.models.call import Call

# One impulse fills a whole vector of lanes, so a smaller batch gains too little.
_LEAST_BATCH = 64


def by_response(
    system: Callable[[Tensor, Call], Tensor],
    inputs: Tensor,
    call: Call,
    shape: tuple[int, ...],
    work: int,
) -> Tensor:
    """Run `system` on one impulse and convolve the batch with the result, if that is cheaper.

    `shape` is (outputs, inputs), and `work` is the recurrence's multiplications for one step.
    Evaluation always runs the recurrence itself.
    """
    _, length, batch, _ = inputs.shape
    is_cheaper = shape == (1, 1) and batch >= _LEAST_BATCH and length <= work
    if not (is_cheaper and call.training and call.kernels.chosen == "cpu") or call.needs_states:
        return system(inputs, call)
    impulse = inputs.new_zeros(1, length, 1, 1)
    impulse[:, 0] = 1
    response = system(impulse, replace(call, keep=length))
    return call.last(call.kernels.convolve(inputs, response[:, None, :, 0, 0]))
