"""One complex diagonal system for each channel, as a convolution with its impulse response.

The response is found once for the whole batch, so this is far less work than a scan while few
steps are kept.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from explorer.kernels.cpu.compiling import inlined, kernel, plain
from explorer.kernels.cpu.convolution import convolve
from explorer.kernels.cpu.lanes import fill_zeros, lane_buffer, write_sums
from explorer.kernels.cpu.simd import LANES, vector_of, vectors


def state_space(inputs: Tensor, systems: Tensor, skip: Tensor, keep: int) -> Tensor:
    """See `Kernels.state_space`."""
    if spare := -systems.shape[-1] % LANES:
        systems = pad(systems, (0, spare))
    response = _Response.apply(systems.flatten(0, 1), inputs.shape[1]).unflatten(0, skip.shape)
    return convolve(inputs, response + pad(skip[..., None], (0, inputs.shape[1] - 1)), keep=keep)


class _Response(torch.autograd.Function):
    """k_t = Re Σ_n c_n·λ_nᵗ for each system."""

    @staticmethod
    def forward(ctx: Any, systems: Tensor, steps: int) -> Tensor:
        (systems,), response = plain(systems), systems.new_empty(len(systems), steps)
        _forward(systems, response, lane_buffer(systems, steps))
        ctx.save_for_backward(systems)
        return response

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_response: Tensor) -> tuple[Tensor, None]:
        d_systems = torch.empty_like(*ctx.saved_tensors)
        _backward(*ctx.saved_tensors, *plain(d_response), d_systems)
        return d_systems, None


@inlined
def _parts(systems: Any, system: int, group: int) -> tuple[Any, Any, Any, Any]:
    """Where the real and imaginary parts of λ and c lie, for one vector of modes."""
    groups = systems.shape[2] // LANES
    first = vectors(systems) + (4 * system * groups + group)
    return first, first + groups, first + 2 * groups, first + 3 * groups


@kernel
def _forward(systems: Any, response: Any, scratch: Any) -> None:
    steps, sums = response.shape[1], vectors(scratch)
    fill_zeros(sums, steps)
    for system in range(len(systems)):
        for group in range(systems.shape[2] // LANES):
            parts = _parts(systems, system, group)
            cos, sin, re, im = parts[0][0], parts[1][0], parts[2][0], parts[3][0]
            for step in range(steps):
                sums[step] += re
                re, im = cos * re - sin * im, cos * im + sin * re
        write_sums(response, system, sums)


@kernel
def _backward(systems: Any, d_response: Any, d_systems: Any) -> None:
    """Horner's rule gives p = Σ_t g_t·λᵗ and its derivative p′. Then ∂c = p̄ and ∂λ = c̄·p̄′."""
    for system in range(len(systems)):
        for group in range(systems.shape[2] // LANES):
            parts, out = _parts(systems, system, group), _parts(d_systems, system, group)
            cos, sin, gain_re, gain_im = parts[0][0], parts[1][0], parts[2][0], parts[3][0]
            re = im = slope_re = slope_im = vector_of(0.0)
            for step in range(d_response.shape[1] - 1, -1, -1):
                slope_re, slope_im = (
                    re + cos * slope_re - sin * slope_im,
                    im + cos * slope_im + sin * slope_re,
                )
                re, im = d_response[system, step] + cos * re - sin * im, cos * im + sin * re
            out[0][0] = gain_re * slope_re - gain_im * slope_im
            out[1][0] = 0.0 - gain_re * slope_im - gain_im * slope_re
            out[2][0], out[3][0] = re, 0.0 - im
