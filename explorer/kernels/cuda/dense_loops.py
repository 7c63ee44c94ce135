"""The time loops of the dense recurrences. A program carries ROWS sequences of one trial.

Its state stays in registers and its recurrent weights in shared memory, from first step to last.
Tiles are (ROWS, WIDTH): WIDTH is HIDDEN padded to a power of two. No program reads what it wrote,
so none needs a barrier of its own. A delta is the gradient of a gate before its activation.
"""

import triton
import triton.language as tl

from explorer.kernels import Cell
from explorer.kernels.cuda import cells
from explorer.kernels.cuda.tiles import load_gates, locate, store_gates, when

TANH = tl.constexpr(Cell.TANH.value)
GRU = tl.constexpr(Cell.GRU.value)
LSTM = tl.constexpr(Cell.LSTM.value)


@triton.jit
def _project(
    features: tl.tensor,
    present: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    real: tl.tensor,
    GATES: tl.constexpr,
    HIDDEN: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tuple:
    """W_x x + b_x as a sum of outer products, since `tl.dot` takes no fewer than 16 features."""
    columns = load_gates(features, present, DEPTH, 1)
    driven: tl.tuple = ()
    for gate in tl.static_range(GATES):
        rows = load_gates(weight + gate * HIDDEN, real, DEPTH, GATES * HIDDEN)
        total = tl.load(bias + gate * HIDDEN, real, other=0.0)
        for feature in tl.static_range(DEPTH):
            total = total + columns[feature] * rows[feature]
        driven += (total,)
    return driven


@triton.jit
def _gain(gains: tl.tensor, real: tl.tensor, GAINED: tl.constexpr) -> tl.tensor:
    """The LSTM's gain, or ones that the compiler folds away."""
    return tl.load(gains, real, other=0.0) if GAINED else tl.full(real.shape, 1.0, tl.float32)


@triton.jit
def _recur(state: tl.tensor, weights: tl.tuple, biases: tl.tuple) -> tl.tuple:
    """W_h h + b_h."""
    recurrent: tl.tuple = ()
    for gate in tl.static_range(len(weights)):
        recurrent += (tl.dot(state, weights[gate], input_precision="ieee") + biases[gate],)
    return recurrent


@triton.jit(do_not_specialize=["steps", "batch", "stored", "input_stride"])
def forward(
    inputs: tl.tensor,  # (trial or 1, time, batch, DEPTH), or with DEPTH 0 their projection
    input_weight: tl.tensor,  # (trial, DEPTH, GATES·HIDDEN)
    state_weight: tl.tensor,  # (trial, HIDDEN, GATES·HIDDEN)
    input_bias: tl.tensor,
    state_bias: tl.tensor,
    masks: tl.tensor,  # (trial, batch, HIDDEN), if MASKED
    gains: tl.tensor,  # (trial, HIDDEN), if GAINED
    states: tl.tensor,  # of the last `stored` steps
    memories: tl.tensor,
    gates: tl.tensor,
    steps: tl.tensor,
    batch: tl.tensor,
    stored: tl.tensor,
    input_stride: tl.tensor,
    DEPTH: tl.constexpr,
    SAVING: tl.constexpr,
    MASKED: tl.constexpr,
    GAINED: tl.constexpr,
    CELL: tl.constexpr,
    GATES: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    STACKED: tl.constexpr = GATES * HIDDEN
    trial, first = locate(batch, ROWS)
    rows, units = tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    sources = tl.arange(0, WIDTH)[:, None]
    present, real = rows < (batch - first).to(tl.int32), units < HIDDEN
    inside = present & real

    state_weight += trial * HIDDEN * STACKED + sources * STACKED + units
    weights = load_gates(state_weight, (sources < HIDDEN) & real, GATES, HIDDEN)
    input_weight += trial * DEPTH * STACKED
    input_bias += trial * STACKED
    state_bias += trial * STACKED
    masks += (trial * batch + first) * HIDDEN
    gain = _gain(gains + trial * HIDDEN + units, real, GAINED)

    state = tl.zeros((ROWS, WIDTH), tl.float32)
    memory = tl.zeros((ROWS, WIDTH), tl.float32)
    # Counted in rows. `written` is before the trial's first until the stored steps begin.
    read = trial * input_stride + first
    written = (trial * stored + stored - steps) * batch + first
    for step in range(steps):
        seen = state
        if MASKED:
            seen *= tl.load(masks + rows * HIDDEN + units, inside, other=0.0)
        recurrent = _recur(seen, weights, load_gates(state_bias + units, real, GATES, HIDDEN))
        if DEPTH == 0:
            projected = inputs + read * STACKED + (rows * STACKED + units)
            driven = load_gates(projected, inside, GATES, HIDDEN)
        else:
            features = inputs + read * DEPTH + rows * DEPTH
            weight, bias = input_weight + units, input_bias + units
            driven = _project(features, present, weight, bias, real, GATES, HIDDEN, DEPTH)

        if CELL == LSTM:
            state, memory, saved = cells.lstm(driven, recurrent, memory, gain)
        elif CELL == GRU:
            state, saved = cells.gru(driven, recurrent, state)
        elif CELL == TANH:
            state = cells.tanh(driven[0] + recurrent[0])
        else:
            state = driven[0] + recurrent[0]
        if HIDDEN < WIDTH:  # ∞·0 in a padding unit would reach the real ones as a NaN
            state = tl.where(real, state, 0.0)

        tile = rows * HIDDEN + units
        tl.store(states + written * HIDDEN + tile, state, when(step >= steps - stored, inside))
        if SAVING and CELL == LSTM:
            tl.store(memories + written * HIDDEN + tile, memory, inside)
        if SAVING and GATES > 1:
            wide_tile = rows * 4 * HIDDEN + units
            store_gates(gates + written * 4 * HIDDEN + wide_tile, saved, inside, HIDDEN)
        read += batch
        written += batch


@triton.jit(do_not_specialize=["steps", "batch", "keep"])
def backward(
    state_weight: tl.tensor,  # (trial, GATES·HIDDEN, HIDDEN), its gates in the deltas' order
    masks: tl.tensor,
    gains: tl.tensor,
    states: tl.tensor,
    memories: tl.tensor,
    gates: tl.tensor,
    d_states: tl.tensor,  # of the last `keep` steps
    deltas: tl.tensor,
    d_gains: tl.tensor,  # (trial, batch, HIDDEN), if GAINED
    steps: tl.tensor,
    batch: tl.tensor,
    keep: tl.tensor,
    MASKED: tl.constexpr,
    GAINED: tl.constexpr,
    CELL: tl.constexpr,
    GATES: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    ROW: tl.constexpr = 4 * HIDDEN if GATES > 1 else HIDDEN
    trial, first = locate(batch, ROWS)
    rows, units = tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    targets = tl.arange(0, WIDTH)[:, None]
    inside = (rows < (batch - first).to(tl.int32)) & (units < HIDDEN)
    tile, wide_tile = rows * HIDDEN + units, rows * ROW + units

    state_weight += trial * GATES * HIDDEN * HIDDEN + targets * HIDDEN + units
    square = (targets < HIDDEN) & (units < HIDDEN)
    weights = load_gates(state_weight, square, GATES, HIDDEN * HIDDEN)

    own = (trial * batch + first) * HIDDEN
    gain = _gain(gains + trial * HIDDEN + units, units < HIDDEN, GAINED)
    d_gain = tl.zeros((ROWS, WIDTH), tl.float32)
    d_state = tl.zeros((ROWS, WIDTH), tl.float32)
    d_memory = tl.zeros((ROWS, WIDTH), tl.float32)
    # Counted in rows, from the last step back.
    at = (trial * steps + steps - 1) * batch + first
    given = (trial * keep + keep - 1) * batch + first
    for done in range(steps):
        d_state += tl.load(d_states + given * HIDDEN + tile, when(done < keep, inside), other=0.0)
        before, has_past = (at - batch) * HIDDEN, when(done < steps - 1, inside)
        bypass = tl.zeros((ROWS, WIDTH), tl.float32)
        if CELL == LSTM:
            saved = load_gates(gates + at * ROW + wide_tile, inside, 4, HIDDEN)
            memory = tl.load(memories + at * HIDDEN + tile, inside, other=0.0)
            previous = tl.load(memories + before + tile, has_past, other=0.0)
            delta, d_memory, gained = cells.lstm_gradient(
                d_state, d_memory, saved, memory, previous, gain
            )
            if GAINED:
                d_gain += gained
        elif CELL == GRU:
            saved = load_gates(gates + at * ROW + wide_tile, inside, 4, HIDDEN)
            previous = tl.load(states + before + tile, has_past, other=0.0)
            delta, bypass = cells.gru_gradient(d_state, saved, previous)
        elif CELL == TANH:
            state = tl.load(states + at * HIDDEN + tile, inside, other=0.0)
            delta = (d_state * (1 - state * state),)
        else:
            delta = (d_state,)
        store_gates(deltas + at * ROW + wide_tile, delta, inside, HIDDEN)

        d_state = tl.zeros((ROWS, WIDTH), tl.float32) if MASKED else bypass
        for gate in tl.static_range(GATES):
            d_state = tl.dot(delta[gate], weights[gate], d_state, input_precision="ieee")
        if MASKED:
            d_state = bypass + d_state * tl.load(masks + own + tile, inside, other=0.0)
        at -= batch
        given -= batch
    if GAINED:
        tl.store(d_gains + own + tile, d_gain, inside)
