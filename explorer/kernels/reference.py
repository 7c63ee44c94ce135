"""The recurrences as plain torch loops: the definition that the fast kernels are tested against.

They run on any device and in any precision, and can be differentiated twice.
"""

import math

import torch
from torch import Tensor

from explorer.kernels import Cell
from explorer.kernels.linear import linear


def widest_dense(cell: Cell, device: torch.device) -> float:
    """The most units that `dense` takes."""
    return math.inf


def dense(
    cell: Cell,
    inputs: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    input_bias: Tensor,
    state_bias: Tensor,
    keep: int,
    mask: Tensor | None = None,
    gain: Tensor | None = None,
) -> Tensor:
    """Run h_t = cell(W_x x_t + b_x, W_h h_{t−1} + b_h), as torch.nn's RNN, GRU and LSTM do.

    W_x is (trial, gates·hidden, in) and W_h (trial, gates·hidden, hidden). Returns the last `keep`
    states, (trial, keep, batch, hidden).

    A constant `mask`, (trial, batch, hidden), multiplies h_{t−1} where it meets W_h: recurrent
    dropout. An LSTM's `gain`, (trial, hidden), makes its output o ⊙ tanh(gain ⊙ c).
    """
    trials, _, hidden = state_weight.shape
    state = memory = inputs.new_zeros(trials, inputs.shape[2], hidden)
    states = []
    for driven in linear(inputs, input_weight, input_bias).unbind(1):
        recurrent = linear(state if mask is None else state * mask, state_weight, state_bias)
        if cell == Cell.LINEAR:
            state = driven + recurrent
        elif cell == Cell.TANH:
            state = torch.tanh(driven + recurrent)
        elif cell == Cell.GRU:
            split = 2 * hidden
            reset, update = torch.sigmoid(driven[..., :split] + recurrent[..., :split]).chunk(2, -1)
            candidate = torch.tanh(driven[..., split:] + reset * recurrent[..., split:])
            state = candidate + update * (state - candidate)
        else:
            write, forget, candidate, read = (driven + recurrent).chunk(4, -1)
            memory = forget.sigmoid() * memory + write.sigmoid() * candidate.tanh()
            state = read.sigmoid() * (memory if gain is None else gain[:, None] * memory).tanh()
        states.append(state)
    return torch.stack(states[-keep:], 1)


def diagonal(
    inputs: Tensor, decay: Tensor, input_weight: Tensor, output_weight: Tensor, keep: int
) -> Tensor:
    """Run the complex recurrence h_t = λ ⊙ h_{t−1} + B x_t, and read y_t = C [Re h_t; Im h_t].

    Complex values are real parts followed by imaginary ones: λ is (trial, 2·hidden), B is
    (trial, 2·hidden, in) and C (trial, out, 2·hidden). Returns the last `keep` outputs.
    """
    decay_re, decay_im = decay[:, None].chunk(2, -1)
    re = im = inputs.new_zeros(())
    states = []
    for drive in linear(inputs, input_weight).unbind(1):
        drive_re, drive_im = drive.chunk(2, -1)
        re, im = decay_re * re - decay_im * im + drive_re, decay_re * im + decay_im * re + drive_im
        states.append(torch.cat([re, im], -1))
    return linear(torch.stack(states[-keep:], 1), output_weight)


def scan(decay: Tensor, drive: Tensor) -> Tensor:
    """Return every h_t = a_t ⊙ h_{t−1} + u_t, for real a and u of one shape (trial, time, ...)."""
    state = drive.new_zeros(())
    states = []
    for factor, term in zip(decay.unbind(1), drive.unbind(1), strict=True):
        state = factor * state + term
        states.append(state)
    return torch.stack(states, 1)
