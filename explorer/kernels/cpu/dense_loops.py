"""The time loops of the dense recurrences, one trial after another.

Hidden units lie along the vector lanes, padded with units whose weights are zero and whose state
therefore stays zero. Each trial's weights are first laid out that way in scratch arrays.
"""

from typing import Any

from explorer.kernels.cpu import cells
from explorer.kernels.cpu.compiling import helper, kernel
from explorer.kernels.cpu.matrices import add, add_outer, clear, copy, multiply, scale, step_of
from explorer.kernels.cpu.simd import pointer
from explorer.kernels.reference import Cell

TANH, GRU, LSTM = int(Cell.TANH), int(Cell.GRU), int(Cell.LSTM)


@helper
def _exchange(weight: Any, laid_out: Any, shape: Any, strides: Any, turn: int, back: bool) -> None:
    """Copy a (gates, hidden, depth) weight to a layout with these strides, or back from it.

    Gate g goes to slot (g + turn) mod gates, which is how the GRU's r, z, n becomes n, r, z.
    """
    gates, hidden, depth = shape
    for gate in range(gates):
        ours = (laid_out + (gate + turn) % gates * strides[0], 0, strides[1], strides[2])
        theirs = (weight + gate * hidden * depth, 0, depth, 1)
        copy(theirs if back else ours, ours if back else theirs, (1, hidden, depth))


@kernel
def forward(
    cell: int,
    inputs: Any,
    input_weight: Any,
    state_weight: Any,
    input_bias: Any,
    state_bias: Any,
    masks: Any,
    gains: Any,
    states: Any,
    memories: Any,
    gates: Any,
    scratch: Any,
    masked: Any,
) -> None:
    """Fill `states`, whose last row is the last step, and for gated cells the other two.

    `masks` may be empty, and `gains` may be one row for all trials. `scratch` is zeros,
    (in + hidden + 2, slots·width), and `masked` has room for one step's states.
    """
    _, steps, batch, depth = inputs.shape
    trials, stacked, hidden = state_weight.shape
    count, width, row = stacked // hidden, states.shape[3], scratch.shape[1]
    turn = 1 if cell == GRU else 0
    shift, used, size = turn * width, count * width, batch * width
    from_input, from_state = pointer(scratch), pointer(scratch) + depth * row
    bias = from_state + hidden * row
    lag, across = states.shape[1] - 1 - steps, (width, 1, row)
    inward, around, single = (count, hidden, depth), (count, hidden, hidden), (count, hidden, 1)
    for trial in range(trials):
        first = trial * stacked
        clear(bias, row)
        _exchange(pointer(input_weight) + first * depth, from_input, inward, across, turn, False)
        _exchange(pointer(state_weight) + first * hidden, from_state, around, across, 0, False)
        _exchange(pointer(input_bias) + first, bias, single, across, turn, False)
        _exchange(pointer(state_bias) + first, bias + row + shift, single, across, 0, False)
        add(bias, bias + row, row)
        clear(step_of(states, trial, lag), size)
        if cell == LSTM:
            clear(step_of(memories, trial, 0), size)
        for step in range(steps):
            previous, state = (
                step_of(states, trial, lag + step),
                step_of(states, trial, lag + step + 1),
            )
            sums = step_of(gates, trial, step) if cell >= GRU else state
            driving = step_of(inputs, trial, step), depth
            multiply((sums, row), (bias, 0), driving, (from_input, row), (batch, row, depth))
            shared, seen = (sums + shift, row), previous
            if masks.size:
                seen = pointer(masked)
                scale(seen, previous, step_of(masks, trial, 0), size, False)
            multiply(shared, shared, (seen, width), (from_state, row), (batch, used, hidden))
            if cell == TANH:
                cells.tanh_forward(state, size)
            elif cell == GRU:
                cells.gru_forward(sums, previous, state, batch, width)
            elif cell == LSTM:
                before, after = step_of(memories, trial, step), step_of(memories, trial, step + 1)
                cells.lstm_forward(
                    sums, before, after, state, step_of(gains, trial, 0), batch, width
                )


@kernel
def backward(
    cell: int,
    inputs: Any,
    input_weight: Any,
    state_weight: Any,
    masks: Any,
    gains: Any,
    states: Any,
    memories: Any,
    gates: Any,
    d_states: Any,
    d_inputs: Any,
    d_input_weight: Any,
    d_state_weight: Any,
    d_input_bias: Any,
    d_state_bias: Any,
    d_gains: Any,
    to_input: Any,
    to_state: Any,
    sums: Any,
    carried: Any,
    deltas: Any,
    masked: Any,
) -> None:
    """Fill the gradients from `d_states`, which covers the last steps. `d_inputs` may be empty.

    Scratch: `to_input` and `to_state` are zeros, (gates·width, padded in) and (gates·width, width);
    `sums` is (in + hidden + 2, slots·width); `carried` is (2, batch, width); and `deltas` holds the
    few steps, (1, steps, batch, slots·width), whose weight gradients are added in one product,
    and `masked` the states that they saw.
    """
    _, steps, batch, depth = inputs.shape
    trials, stacked, hidden = state_weight.shape
    count, width, row = stacked // hidden, states.shape[3], sums.shape[1]
    turn = 1 if cell == GRU else 0
    shift, used, size = turn * width, count * width, batch * width
    input_sums, state_sums = pointer(sums), pointer(sums) + depth * row
    bias_sums = state_sums + hidden * row
    one = bias_sums + row
    d_state = pointer(carried)
    unscored, chunk, wide = steps - d_states.shape[1], deltas.shape[1], to_input.shape[1]
    for trial in range(trials):
        first = trial * stacked
        inward, around = (count, hidden, depth), (count, hidden, hidden)
        if d_inputs.size:
            weight = pointer(input_weight) + first * depth
            _exchange(weight, pointer(to_input), inward, (width * wide, wide, 1), turn, False)
        weight = pointer(state_weight) + first * hidden
        _exchange(weight, pointer(to_state), around, (width * width, width, 1), 0, False)
        clear(pointer(sums), sums.size)
        clear(d_state, 2 * size)
        gain, d_gain = step_of(gains, trial, 0), pointer(d_gains) + trial * width
        clear(d_gain, width)
        one[0] = 1
        for step in range(steps - 1, -1, -1):
            if step >= unscored:
                add(d_state, step_of(d_states, trial, step - unscored), size)
            delta, previous = step_of(deltas, 0, step), step_of(states, trial, step)
            if cell == LSTM:
                saved, before = step_of(gates, trial, step), step_of(memories, trial, step)
                cells.lstm_backward(delta, d_state, saved, before, gain, d_gain, batch, width)
            elif cell == GRU:
                cells.gru_backward(
                    delta, d_state, step_of(gates, trial, step), previous, batch, width
                )
            else:
                cells.plain_backward(delta, d_state, previous + size, size, cell == TANH)
            carry, shared = (d_state, width), (delta + shift, row)
            back, seen = (pointer(to_state), width), previous
            if masks.size:
                mask, seen = step_of(masks, trial, 0), step_of(masked, 0, step)
                clear(seen, size)
                multiply((seen, width), (seen, width), shared, back, (batch, width, used))
                scale(d_state, seen, mask, size, True)
                scale(seen, previous, mask, size, False)
            else:
                multiply(carry, carry, shared, back, (batch, width, used))
            if step % chunk == 0:
                rows = min(chunk, steps - step) * batch
                driving = step_of(inputs, trial, step), depth
                add_outer((input_sums, row), driving, (delta, row), (depth, used, rows))
                add_outer((state_sums, row), (seen, width), shared, (hidden, used, rows))
                add_outer((bias_sums, row), (one, 0), (delta, row), (1, row, rows))
                if d_inputs.size:
                    out = step_of(d_inputs, trial, step), wide
                    clear(out[0], rows * wide)
                    multiply(out, out, (delta, row), (pointer(to_input), wide), (rows, wide, used))
        across, single = (width, 1, row), (count, hidden, 1)
        _exchange(pointer(d_input_weight) + first * depth, input_sums, inward, across, turn, True)
        _exchange(pointer(d_state_weight) + first * hidden, state_sums, around, across, 0, True)
        _exchange(pointer(d_input_bias) + first, bias_sums, single, across, turn, True)
        _exchange(pointer(d_state_bias) + first, bias_sums + shift, single, across, 0, True)
