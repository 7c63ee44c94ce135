"""A diagonal state-space layer as a convolution by FFT, in plain torch and on any device.

Unlike a scan, it holds no state for each step and mode (Gu et al. 2022, arXiv:2206.11893).
"""

import math

import torch
from torch import Tensor


def state_space(inputs: Tensor, systems: Tensor, skip: Tensor, keep: int) -> Tensor:
    """See `Kernels.state_space`."""
    steps = inputs.shape[1]
    # At twice the length, the FFT's circular convolution is a causal one. It is fast at a size
    # that is at most 8 times a power of two.
    unit = 1 << max((2 * steps).bit_length() - 3, 0)
    size = math.ceil(2 * steps / unit) * unit
    response = torch.fft.rfft(_response(systems, steps), size)
    spectrum = torch.fft.rfft(inputs.permute(0, 3, 2, 1), size) * response[:, :, None]
    outputs = torch.fft.irfft(spectrum, size)[..., max(steps - keep, 0) : steps].permute(0, 3, 2, 1)
    return inputs[:, -keep:] * skip[:, None, None] + outputs


def _response(systems: Tensor, steps: int) -> Tensor:
    """Return k_t = Re Σ_n c_n·λ_nᵗ, (trial, channel, step).

    With t = i·m + j, that is the product of two tables of about √steps powers: c·(λᵐ)ⁱ and λʲ.
    They are in double precision, since a power multiplies the rounding error of its base.
    """
    decay_re, decay_im, gain_re, gain_im = systems.double().unbind(2)
    doublings = math.ceil(math.log2(steps) / 2)
    near, stride = _powers(torch.complex(decay_re, decay_im), doublings)
    far, _ = _powers(stride, doublings)
    products = (torch.complex(gain_re, gain_im)[..., None] * far).mT @ near
    return products.real.flatten(2)[..., :steps].to(systems.dtype)


def _powers(base: Tensor, doublings: int) -> tuple[Tensor, Tensor]:
    """Return the first 2^doublings powers along a new last axis, and the next power."""
    table = torch.ones_like(base)[..., None]
    for _ in range(doublings):
        table, base = torch.cat([table, table * base[..., None]], -1), base * base
    return table, base
