"""The gradient scale coefficient (Philipp, Song & Carbonell, arXiv:1712.05577)."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from explorer.tasks.logits import Logits
from explorer.training.probes.interface import Measurement, ProbeInput, mean_square


def measure(given: ProbeInput) -> Iterator[Measurement]:
    """GSC = ‖J‖_qm·‖f‖/‖y‖, from earlier values f to the last step's outputs y, with J = ∂y/∂f.

    Each factor is a quadratic mean over the batch. For random signs r, the RMS entry of ∂(r·y)/∂f
    estimates ‖J‖_qm = ‖J‖_F/√size(f). Through time f is the input some steps back, and through
    depth it is a block's whole input sequence.
    """
    outputs, trace = given.run_from_leaves()
    last = outputs.last(1).values()[:, 0] if isinstance(outputs, Logits) else outputs[:, -1]
    blocks, length = given.network.blocks, given.inputs.shape[1]
    entering = [trace[f"{block.name}/input"] for block in blocks]
    if has_ids := not given.inputs.is_floating_point():
        if "lookup/values" not in trace:  # a user's model that takes ids has no one-hot inputs
            yield Measurement("gsc_time", torch.full_like(last[:, 0, 0], math.nan), None, 0)
            return
        entering[0] = trace["lookup/values"]
    gradients = torch.autograd.grad(last, entering, given.signs("gsc", last.shape[1:]))
    output_size = mean_square(last) * last.shape[-1]

    def coefficient(values: Tensor, gradient: Tensor) -> Tensor:
        size = mean_square(values) * values.shape[1] * values.shape[-1]
        return (mean_square(gradient) * size / output_size).sqrt()

    def from_input(step: int) -> Tensor:
        if not has_ids:
            return coefficient(entering[0][:, step, None], gradients[0][:, step, None])
        # The gradient of the one-hot vectors, whose length is 1.
        return (
            mean_square(gradients[0][:, step] @ trace["lookup/weight"].detach()) / output_size
        ).sqrt()

    for lag in sorted({0, length - 1, *(2**power for power in range((length - 1).bit_length()))}):
        yield Measurement("gsc_time", from_input(length - 1 - lag), None, lag)
    depths = list(map(coefficient, entering, gradients))
    if has_ids:
        depths[0] = torch.stack([from_input(step) for step in range(length)]).norm(dim=0)
    for index, (block, values) in enumerate(zip(blocks, depths, strict=True)):
        yield Measurement("gsc_depth", values, block.name, len(blocks) - index)
