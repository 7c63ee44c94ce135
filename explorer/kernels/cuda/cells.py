"""The elementwise part of one step of each gated cell, and its gradient, as device functions."""

import triton
import triton.language as tl


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Near 0, where the exponential form cancels, this is the polynomial of Cephes' tanhf.

    The GPU's own instruction keeps only 11 bits, and libdevice's does not run in the interpreter.
    """
    square = x * x
    series = -5.70498872745e-3 * square + 2.06390887954e-2
    series = series * square - 5.37397155531e-2
    series = series * square + 1.33314422036e-1
    series = series * square - 3.33332819422e-1
    size = tl.abs(x)
    far = 1 - 2 / (tl.exp(2 * size) + 1)
    # A NaN fails both comparisons, and comes out through `far`.
    return tl.where(size < 0.625, series * square * x + x, tl.where(x < 0, -far, far))


@triton.jit
def silu_slope(x: tl.tensor) -> tl.tensor:
    sigmoid = tl.sigmoid(x)
    return sigmoid * (1 + x * (1 - sigmoid))


@triton.jit
def gru(driven: tl.tuple, recurrent: tl.tuple, state: tl.tensor) -> tuple[tl.tensor, tl.tuple]:
    """Return the next state, and the gates that `gru_gradient` needs."""
    reset = tl.sigmoid(driven[0] + recurrent[0])
    update = tl.sigmoid(driven[1] + recurrent[1])
    candidate = tanh(driven[2] + reset * recurrent[2])
    return candidate + update * (state - candidate), (reset, update, candidate, recurrent[2])


@triton.jit
def gru_gradient(
    d_state: tl.tensor, gates: tl.tuple, previous: tl.tensor
) -> tuple[tl.tuple, tl.tensor]:
    """Return the deltas, and the part of ∂h_{t−1} that bypasses the matrix.

    The candidate has two deltas: its recurrent term's comes first, and its driven term's last.
    """
    reset, update, candidate, recurrent = gates
    d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
    d_reset = d_candidate * recurrent * reset * (1 - reset)
    d_update = d_state * (previous - candidate) * update * (1 - update)
    return (d_candidate * reset, d_reset, d_update, d_candidate), d_state * update


@triton.jit
def lstm(
    driven: tl.tuple, recurrent: tl.tuple, memory: tl.tensor, gain: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tuple]:
    """Return the next state and memory, and the gates that `lstm_gradient` needs."""
    write = tl.sigmoid(driven[0] + recurrent[0])
    forget = tl.sigmoid(driven[1] + recurrent[1])
    candidate = tanh(driven[2] + recurrent[2])
    read = tl.sigmoid(driven[3] + recurrent[3])
    memory = forget * memory + write * candidate
    return read * tanh(gain * memory), memory, (write, forget, candidate, read)


@triton.jit
def lstm_gradient(
    d_state: tl.tensor,
    d_memory: tl.tensor,
    gates: tl.tuple,
    memory: tl.tensor,
    previous: tl.tensor,
    gain: tl.tensor,
) -> tuple[tl.tuple, tl.tensor, tl.tensor]:
    """Return the deltas, and the gradients of the `previous` memory and of the gain."""
    write, forget, candidate, read = gates
    squashed = tanh(gain * memory)
    inner = d_state * read * (1 - squashed * squashed)
    d_memory += inner * gain
    d_write = d_memory * candidate * write * (1 - write)
    d_forget = d_memory * previous * forget * (1 - forget)
    d_candidate = d_memory * write * (1 - candidate * candidate)
    d_read = d_state * squashed * read * (1 - read)
    return (d_write, d_forget, d_candidate, d_read), d_memory * forget, inner * memory
