"""The gradient scale coefficient (Philipp, Song & Carbonell, arXiv:1712.05577)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from explorer.training.probes.interface import Measurement, ProbeInput, leaf, mean_square


def measure(given: ProbeInput) -> Iterator[Measurement]:
    """GSC = ‖J‖_qm·‖f‖/‖y‖, from earlier values f to the last step's outputs y, with J = ∂y/∂f.

    Each factor is a quadratic mean over the batch. For random signs r, the RMS entry of ∂(r·y)/∂f
    estimates ‖J‖_qm = ‖J‖_F/√size(f). Through time f is the input some steps back, and through
    depth it is a block's whole input sequence.
    """
    outputs, trace = given.run(given.parameters, leaf(given.inputs))
    last, blocks = outputs[:, -1], given.network.blocks
    entering = [trace[f"{block.name}/input"] for block in blocks]
    gradients = torch.autograd.grad(last, entering, given.signs("gsc", last.shape[1:]))
    output_size = mean_square(last) * last.shape[-1]

    def coefficient(values: Tensor, gradient: Tensor) -> Tensor:
        size = mean_square(values) * values.shape[1] * values.shape[-1]
        return (mean_square(gradient) * size / output_size).sqrt()

    length = outputs.shape[1]
    for lag in sorted({0, length - 1, *(2**power for power in range((length - 1).bit_length()))}):
        step = slice(length - 1 - lag, length - lag)
        yield Measurement(
            "gsc_time", coefficient(entering[0][:, step], gradients[0][:, step]), None, lag
        )
    for index, (block, values, gradient) in enumerate(
        zip(blocks, entering, gradients, strict=True)
    ):
        yield Measurement(
            "gsc_depth", coefficient(values, gradient), block.name, len(blocks) - index
        )
