"""The time loops of the complex diagonal recurrence. A lane is one unit of one sequence.

A complex number is a pair of tiles, which lie HIDDEN apart in memory. With DEPTH 0 the inputs are
the drive B x. Otherwise the loops project them, and nothing as large as the states is ever stored.
"""

import triton
import triton.language as tl

from explorer.kernels.cuda.tiles import load_gates, locate_lanes, store_gates, when


@triton.jit
def _multiply_add(a: tl.tuple, b: tl.tuple, c: tl.tuple) -> tl.tuple:
    return a[0] * b[0] - a[1] * b[1] + c[0], a[0] * b[1] + a[1] * b[0] + c[1]


@triton.jit
def _conjugate(a: tl.tuple) -> tl.tuple:
    return a[0], -a[1]


@triton.jit
def _coefficients(
    pointers: tl.tensor, inside: tl.tensor, DEPTH: tl.constexpr, HIDDEN: tl.constexpr
) -> tuple[tl.tuple, tl.tuple]:
    """Each lane's λ, and its row of B as real and imaginary parts in turn."""
    loaded = load_gates(pointers, inside, 2 * DEPTH + 2, HIDDEN)
    return (loaded[2 * DEPTH], loaded[2 * DEPTH + 1]), loaded


@triton.jit
def _drive(
    inputs: tl.tensor,
    row: tl.tensor,
    unit: tl.tensor,
    inside: tl.tensor,
    weights: tl.tuple,
    DEPTH: tl.constexpr,
    HIDDEN: tl.constexpr,
) -> tl.tuple:
    if DEPTH == 0:
        re, im = load_gates(inputs + row * 2 * HIDDEN + unit, inside, 2, HIDDEN)
    else:
        features = load_gates(inputs + row * DEPTH, inside, DEPTH, 1)
        re, im = features[0] * weights[0], features[0] * weights[1]
        for feature in tl.static_range(1, DEPTH):
            re += features[feature] * weights[2 * feature]
            im += features[feature] * weights[2 * feature + 1]
    return re, im


@triton.jit
def _add_outer(sums: tl.tuple, features: tl.tuple, delta: tl.tuple) -> tl.tuple:
    added: tl.tuple = ()
    for part in tl.static_range(len(sums)):
        added += (sums[part] + features[part // 2] * delta[part % 2],)
    return added


@triton.jit(do_not_specialize=["steps", "batch", "keep", "input_stride"])
def forward(
    inputs: tl.tensor,
    coefficients: tl.tensor,  # (trial, DEPTH + 1, 2·HIDDEN)
    states: tl.tensor,  # of the last `keep` steps
    steps: tl.tensor,
    batch: tl.tensor,
    keep: tl.tensor,
    input_stride: tl.tensor,
    DEPTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    ROW: tl.constexpr = 2 * HIDDEN
    trial, sequence, unit, inside = locate_lanes(batch, HIDDEN, LANES)
    coefficients += trial * (DEPTH + 1) * ROW
    decay, weights = _coefficients(coefficients + unit, inside, DEPTH, HIDDEN)

    zero = tl.zeros((LANES,), tl.float32)
    state = zero, zero
    row = trial * input_stride + sequence
    kept = ((trial * keep + keep - steps) * batch + sequence) * ROW + unit
    for step in range(steps):
        drive = _drive(inputs, row, unit, inside, weights, DEPTH, HIDDEN)
        state = _multiply_add(decay, state, drive)
        store_gates(states + kept, state, when(step >= steps - keep, inside), HIDDEN)
        row += batch
        kept += batch * ROW


@triton.jit(do_not_specialize=["steps", "batch", "keep", "input_stride"])
def backward(
    inputs: tl.tensor,
    coefficients: tl.tensor,
    d_states: tl.tensor,
    d_drive: tl.tensor,  # written only with DEPTH 0
    shares: tl.tensor,  # (trial, batch, DEPTH + 1, 2·HIDDEN): the coefficients' gradient, unsummed
    steps: tl.tensor,
    batch: tl.tensor,
    keep: tl.tensor,
    input_stride: tl.tensor,
    DEPTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    ROW: tl.constexpr = 2 * HIDDEN
    trial, sequence, unit, inside = locate_lanes(batch, HIDDEN, LANES)
    coefficients += trial * (DEPTH + 1) * ROW
    decay, weights = _coefficients(coefficients + unit, inside, DEPTH, HIDDEN)
    shares += (trial * batch + sequence) * (DEPTH + 1) * ROW + unit

    # Forward in time, ∂h_t/∂λ = λ·∂h_{t−1}/∂λ + h_{t−1} gives λ's gradient with no saved states.
    zero = tl.zeros((LANES,), tl.float32)
    state, slope, d_decay = (zero, zero), (zero, zero), (zero, zero)
    row = trial * input_stride + sequence
    kept = ((trial * keep + keep - steps) * batch + sequence) * ROW + unit
    for step in range(steps):
        drive = _drive(inputs, row, unit, inside, weights, DEPTH, HIDDEN)
        given = load_gates(d_states + kept, when(step >= steps - keep, inside), 2, HIDDEN)
        slope = _multiply_add(decay, slope, state)
        state = _multiply_add(decay, state, drive)
        d_decay = _multiply_add(_conjugate(slope), given, d_decay)
        row += batch
        kept += batch * ROW
    store_gates(shares + DEPTH * ROW, d_decay, inside, HIDDEN)

    # Back again, the drive's gradient is g_t = λ̄·g_{t+1} + the given one.
    delta = zero, zero
    d_weights = (zero,) * (2 * DEPTH)
    for done in range(steps):
        row -= batch
        kept -= batch * ROW
        given = load_gates(d_states + kept, when(done < keep, inside), 2, HIDDEN)
        delta = _multiply_add(_conjugate(decay), delta, given)
        if DEPTH == 0:
            store_gates(d_drive + row * ROW + unit, delta, inside, HIDDEN)
        else:
            features = load_gates(inputs + row * DEPTH, inside, DEPTH, 1)
            d_weights = _add_outer(d_weights, features, delta)
    store_gates(shares, d_weights, inside, HIDDEN)
