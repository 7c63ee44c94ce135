"""The recurrences as plain torch loops: the definition that the fast kernels are tested against.

They run on any device and in any precision, and can be differentiated twice.
"""

from collections.abc import Callable
from enum import IntEnum

import torch
from torch import Tensor
from torch.nn.functional import softplus

from explorer.kernels.stepwise import linear

Scan = Callable[[Tensor, Tensor], Tensor]

# The RG-LRU's cap on the derivative of its square root.
STEEPEST_ROOT = 1000.0


class Cell(IntEnum):
    """The dense recurrences. Gates are stacked in torch.nn's order: r, z, n and i, f, g, o."""

    LINEAR = 0
    TANH = 1
    GRU = 2
    LSTM = 3

    @property
    def gates(self) -> int:
        return (1, 1, 3, 4)[self]

    @property
    def states(self) -> int:
        """The number of tensors in its state: h, and for the LSTM also c."""
        return 2 if self == Cell.LSTM else 1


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
    state = (inputs.new_zeros(trials, inputs.shape[2], hidden),) * cell.states
    gain = None if gain is None else gain[:, None]
    outputs = []
    for driven in linear(inputs, input_weight, input_bias).unbind(1):
        recurrent = linear(state[0] if mask is None else state[0] * mask, state_weight, state_bias)
        state = dense_step(cell, driven, recurrent, state, gain)
        outputs.append(state[0])
    return torch.stack(outputs[-keep:], 1)


def dense_step(
    cell: Cell, driven: Tensor, recurrent: Tensor, state: tuple[Tensor, ...], gain: Tensor | None
) -> tuple[Tensor, ...]:
    """Return the state after one step of `dense`: (h_t,), or (h_t, c_t) for the LSTM.

    `driven` is W_x x_t + b_x and `recurrent` is W_h h_{t−1} + b_h. Both are (..., gates·hidden).
    """
    if cell == Cell.LINEAR:
        return (driven + recurrent,)
    if cell == Cell.TANH:
        return (torch.tanh(driven + recurrent),)
    if cell == Cell.GRU:
        split = 2 * state[0].shape[-1]
        reset, update = torch.sigmoid(driven[..., :split] + recurrent[..., :split]).chunk(2, -1)
        candidate = torch.tanh(driven[..., split:] + reset * recurrent[..., split:])
        return (candidate + update * (state[0] - candidate),)
    write, forget, candidate, read = (driven + recurrent).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return read.sigmoid() * (memory if gain is None else gain * memory).tanh(), memory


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


def min_gru(inputs: Tensor, weight: Tensor, bias: Tensor, keep: int, scan: Scan = scan) -> Tensor:
    """Return the last `keep` of h_t = (1 − σ(z)) ⊙ h_{t−1} + σ(z) ⊙ c, where [z; c] = W x_t + b.

    W is (trial, 2·hidden, in).
    """
    logits, candidate = linear(inputs, weight, bias).chunk(2, -1)
    write = logits.sigmoid()
    return scan(1 - write, write * candidate)[:, -keep:]


def rg_lru(
    inputs: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, keep: int, scan: Scan = scan
) -> Tensor:
    """Return the last `keep` of h_t = a ⊙ h_{t−1} + √(1 − a²) ⊙ i ⊙ x_t, with a = exp(−rate ⊙ r).

    [r; i] = σ(W x_t + b), W is (trial, 2·hidden, hidden), and `rate`, (trial, hidden), is positive.
    The first step has 1 in place of the root, whose derivative is at most `STEEPEST_ROOT`.
    """
    fading, writing = linear(inputs, weight, bias).sigmoid().chunk(2, -1)
    log_decay, written = fading * -rate[:, None, None], inputs * writing
    factor = _bounded_root(-(2 * log_decay[:, 1:]).expm1())
    drive = torch.cat([written[:, :1], written[:, 1:] * factor], 1)
    return scan(log_decay.exp(), drive)[:, -keep:]


def _bounded_root(values: Tensor) -> Tensor:
    knee = 1 / (2 * STEEPEST_ROOT) ** 2
    surrogate = torch.where(values > knee, values.clamp(min=knee).sqrt(), STEEPEST_ROOT * values)
    return values.detach().sqrt() + (surrogate - surrogate.detach())


def selective_scan(
    signal: Tensor,
    selected: Tensor,
    step_weight: Tensor,
    step_bias: Tensor,
    rate: Tensor,
    skip: Tensor,
    keep: int,
    signed: bool = False,
) -> Tensor:
    """Mamba's recurrence over the channels d of `signal` u. Returns the last `keep` of y.

        h_t[n,d] = a·h_{t−1}[n,d] + Δ_t[d]·B_t[n]·u_t[d],  with a = exp(−Δ_t[d]·rate[n,d])
        y_t[d] = Σ_n C_t[n]·h_t[n,d] + skip[d]·u_t[d]

    `selected` holds [s_t; B_t; C_t], and Δ_t = softplus(W s_t + b), where W is (trial, channel,
    rank). `rate`, (trial, state, channel), is positive. If `signed`, 2a − 1 takes the place of a.
    """
    states = rate.shape[1]
    step, writing, reading = selected.split([step_weight.shape[2], states, states], -1)
    step = softplus(linear(step, step_weight, step_bias))
    decay = (step[..., None, :] * -rate[:, None, None]).exp()
    drive = (step * signal)[..., None, :] * writing[..., None]
    memory = scan(2 * decay - 1 if signed else decay, drive)[:, -keep:]
    outputs = (memory * reading[:, -keep:, ..., None]).sum(-2)
    return outputs + signal[:, -keep:] * skip[:, None, None]


def delta_rule(
    query: Tensor, key: Tensor, value: Tensor, decay: Tensor, write: Tensor, erase: Tensor | None
) -> Tensor:
    """Run a K×V state for each head, and return o_t = S_tᵀq_t for the steps that have a query.

        P = Diag(a_t)·S_{t−1}        S_t = P + k_t·(w_t·v_t − β_t·Pᵀk_t)ᵀ

    Each operand is (trial, time, batch, head, size): K for q and k, V for v, K or 1 for the `decay`
    a, and 1 for the `write` w and the `erase` β. With no β this is gated linear attention, and with
    β = w the gated delta rule (Yang et al. 2024, arXiv:2412.06464). `query` covers the last steps.
    """
    state = value.new_zeros(len(key), *key.shape[2:], value.shape[-1])
    queries, outputs = query.unbind(1), []
    erases = [None] * key.shape[1] if erase is None else erase.unbind(1)
    steps = zip(key.unbind(1), (write * value).unbind(1), decay.unbind(1), erases, strict=True)
    for step, (k, update, a, beta) in enumerate(steps, len(queries) - key.shape[1]):
        state = a[..., None] * state
        if beta is not None:
            update = update - beta * (k[..., None] * state).sum(-2)
        state = state + k[..., None] * update[..., None, :]
        if step >= 0:
            outputs.append((queries[step][..., None] * state).sum(-2))
    return torch.stack(outputs, 1)
