"""The element-wise part of one step of each dense recurrence, and its gradient.

A row of `gates` has four slots of `width` lanes: i, f, g, o for the LSTM, and n, r, z, m for the
GRU, where m is the state's share of the candidate. The forward step turns each slot into its
activation, which the backward step reads. `delta` gets the gradient of each slot's input.
"""

from typing import Any

from explorer.kernels.cpu.activations import sigmoid, tanh
from explorer.kernels.cpu.compiling import helper, inlined
from explorer.kernels.cpu.simd import LANES, load, prefetch, store


@inlined
def _prefetch_slots(slot: Any, width: int) -> None:
    """A pack's saved gates outgrow the cache. Fetching a step ahead hides the wait for them."""
    for index in range(4):
        prefetch(slot + index * width)


@helper
def tanh_forward(state: Any, size: int) -> None:
    for at in range(0, size, LANES):
        store(state + at, tanh(load(state + at)))


@helper
def plain_backward(delta: Any, d_state: Any, state: Any, size: int, squashed: bool) -> None:
    for at in range(0, size, LANES):
        gradient = load(d_state + at)
        if squashed:
            value = load(state + at)
            gradient = gradient * (1.0 - value * value)
        store(delta + at, gradient)
        store(d_state + at, 0.0)


@helper
def gru_forward(gates: Any, previous: Any, state: Any, batch: int, width: int) -> None:
    # Two passes keep each chain of dependent instructions short enough to overlap the next.
    for row in range(batch):
        for at in range((4 * row + 1) * width, (4 * row + 3) * width, LANES):
            store(gates + at, sigmoid(load(gates + at)))
    for row in range(batch):
        for unit in range(0, width, LANES):
            slot, at = gates + (4 * row * width + unit), row * width + unit
            _prefetch_slots(slot + 4 * batch * width, width)
            prefetch(state + (batch * width + at))
            candidate = tanh(load(slot) + load(slot + width) * load(slot + 3 * width))
            store(slot, candidate)
            store(
                state + at, candidate + load(slot + 2 * width) * (load(previous + at) - candidate)
            )


@helper
def gru_backward(
    delta: Any, d_state: Any, gates: Any, previous: Any, batch: int, width: int
) -> None:
    for row in range(batch):
        for unit in range(0, width, LANES):
            first, at = 4 * row * width + unit, row * width + unit
            slot, out = gates + first, delta + first
            _prefetch_slots(slot + -4 * batch * width, width)
            prefetch(previous + (at - batch * width))
            candidate, reset, update = load(slot), load(slot + width), load(slot + 2 * width)
            gradient = load(d_state + at)
            written = gradient * (1.0 - update)
            d_candidate = written * (1.0 - candidate * candidate)
            store(out, d_candidate)
            store(out + width, d_candidate * load(slot + 3 * width) * reset * (1.0 - reset))
            store(out + 2 * width, written * (load(previous + at) - candidate) * update)
            store(out + 3 * width, d_candidate * reset)
            store(d_state + at, gradient * update)


@helper
def lstm_forward(
    gates: Any, previous: Any, memory: Any, state: Any, gain: Any, batch: int, width: int
) -> None:
    for row in range(batch):
        for unit in range(0, width, LANES):
            slot, at = gates + (4 * row * width + unit), row * width + unit
            _prefetch_slots(slot + 4 * batch * width, width)
            write, forget = sigmoid(load(slot)), sigmoid(load(slot + width))
            candidate = tanh(load(slot + 2 * width))
            store(slot, write)
            store(slot + width, forget)
            store(slot + 2 * width, candidate)
            store(memory + at, forget * load(previous + at) + write * candidate)
    for row in range(batch):
        for unit in range(0, width, LANES):
            slot, at = gates + ((4 * row + 3) * width + unit), row * width + unit
            prefetch(memory + (batch * width + at))
            prefetch(state + (batch * width + at))
            read = sigmoid(load(slot))
            store(slot, read)
            store(state + at, read * tanh(load(gain + unit) * load(memory + at)))


@helper
def lstm_backward(
    delta: Any,
    d_state: Any,
    gates: Any,
    previous: Any,
    gain: Any,
    d_gain: Any,
    batch: int,
    width: int,
) -> None:
    """The memory after this step follows `previous`, and its gradient follows `d_state`."""
    memory, d_memory = previous + batch * width, d_state + batch * width
    for row in range(batch):
        for unit in range(0, width, LANES):
            first, at = 4 * row * width + unit, row * width + unit
            slot, out = gates + first, delta + first
            _prefetch_slots(slot + -4 * batch * width, width)
            prefetch(previous + (at - batch * width))
            write, forget = load(slot), load(slot + width)
            candidate, read = load(slot + 2 * width), load(slot + 3 * width)
            squashed = tanh(load(gain + unit) * load(memory + at))
            shown = load(d_state + at) * read
            inner = shown * (1.0 - squashed * squashed)
            store(d_gain + unit, load(d_gain + unit) + inner * load(memory + at))
            gradient = load(d_memory + at) + inner * load(gain + unit)
            written, kept = gradient * write, gradient * forget
            store(out, written * candidate * (1.0 - write))
            store(out + width, kept * load(previous + at) * (1.0 - forget))
            store(out + 2 * width, written * (1.0 - candidate * candidate))
            store(out + 3 * width, shown * squashed * (1.0 - read))
            store(d_memory + at, kept)
            store(d_state + at, 0.0)
