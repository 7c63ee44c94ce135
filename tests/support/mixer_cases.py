"""The checks that every fast version of the mixers' operations must pass, on any device.

`kernels` is a `Kernels`, which expands shared operands. A variant's options follow its name.
"""

import numpy as np
import torch
from torch.nn.functional import normalize

from explorer.kernels import Kernels
from tests.support.building import assert_near
from tests.support.kernel_cases import TOLERANCE, results

VARIANTS = [
    "delta_rule",
    "delta_rule+channels",
    "delta_rule+decay+write+grouped",
    "delta_rule+write+erase",
    "delta_rule+decay+write+erase",
    "delta_rule+channels+write+erase",
    "selective_scan",
    "selective_scan+signed",
    "min_gru",
    "rg_lru",
    "convolve",
    "convolve+bias+activate",
    "normalize",
    "normalize+gates",
    "normalize+shift+centre",
    "attend",
    "attend+rotary",
    "attend+rotary+window",
]


def case(variant, trials, steps, batch, depth, hidden, keep, shared=False, seed=0, heads=2):
    """Return a function of (kernels, *tensors), and the tensors. The first is a sequence.

    `hidden` is the width of the result, and `depth` the other size: K, Mamba's states, minGRU's
    inputs, the filter's width or attention's window. If `shared`, the first tensor has a trial
    axis of 1, except in attention. The second never does.
    """
    generator = torch.Generator().manual_seed(seed)
    name, *options = variant.split("+")
    first = 1 if shared else trials

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    def optional(**tensors):
        return {option: tensor for option, tensor in tensors.items() if option in options}

    inputs = normal(first, steps, batch, hidden)
    if name == "delta_rule":
        each, key_heads = (trials, steps, batch, heads), 1 if "grouped" in options else heads
        key = normalize(normal(first, steps, batch, key_heads, depth), dim=-1)
        query = normal(trials, keep, batch, key_heads, depth)
        # Most decays are near 1 or −1, so that early steps count, and a few are exactly 0.
        decay = (4 * normal(*each, depth)).tanh() * (normal(*each, depth) > -2)
        gates = optional(decay=decay[..., :1], write=normal(*each, 1))
        gates |= {"decay": decay} if "channels" in options else {}
        gates |= optional(erase=2 * normal(*each, 1).sigmoid())

        def delta_rule(k, key, value, query, *given):
            return k.delta_rule(query, key, value, **dict(zip(gates, given, strict=True)))

        return delta_rule, [key, normal(*each, hidden), query, *gates.values()]
    if name == "attend":
        each = batch, heads, hidden + hidden % 2 * ("rotary" in options)
        tensors = [normal(trials, count, *each) for count in (steps, steps, keep)]
        window = min(depth, steps) if "window" in options else steps
        given = hidden**-0.5, window, "rotary" in options
        return lambda k, key, value, query: k.attend(query, key, value, *given), tensors
    if name == "selective_scan":
        rank = 1 + seed % 3
        selected = normal(trials, steps, batch, rank + 2 * depth)
        step = normal(trials, hidden, rank) / rank**0.5, normal(trials, hidden) - 1
        rate = (1.5 * normal(trials, depth, hidden) - 1).exp()
        tensors = [inputs, selected, *step, rate, normal(trials, hidden)]
        return lambda k, *given: k.selective_scan(*given, keep, "signed" in options), tensors
    if name == "min_gru":
        weights = normal(trials, 2 * hidden, depth) / depth**0.5, normal(trials, 2 * hidden)
        tensors = [normal(first, steps, batch, depth), *weights]
        return lambda k, *given: k.min_gru(*given, keep), tensors
    if name == "rg_lru":
        weights = normal(trials, 2 * hidden, hidden) / hidden**0.5, normal(trials, 2 * hidden)
        rate = (2 * normal(trials, hidden) - 2).exp()
        return lambda k, *given: k.rg_lru(*given, keep), [inputs, *weights, rate]
    if name == "convolve":
        bias = optional(bias=normal(trials, hidden)).values()
        tensors = [inputs, normal(trials, hidden, depth), *bias]
        return lambda k, *given: k.convolve(*given, activate="activate" in options), tensors
    extras = optional(shift=normal(trials, hidden), gates=normal(trials, steps, batch, hidden))

    def normalized(k, inputs, gain, *given):
        named = dict(zip(extras, given, strict=True))
        # A large ε counts in the result, and keeps the gradient of a narrow row from cancelling.
        return k.normalize(inputs, gain, **named, centre="centre" in options, epsilon=0.1)

    return normalized, [inputs, normal(trials, hidden), *extras.values()]


def assert_agree(kernels, function, tensors, device="cpu", tolerance=TOLERANCE, **options):
    fast = results(function, kernels, tensors, device, **options)
    exact = results(function, Kernels(), tensors, dtype=torch.float64, **options)
    for actual, expected in zip(fast, exact, strict=True):
        assert_near(actual, expected, tolerance)
    assert not kernels.fallbacks


def check_agreement(kernels, variant, seed, largest, device="cpu"):
    """Random shapes: the first has every size 1, and the second whole vectors."""
    rng = np.random.default_rng(seed)
    sizes = {0: [1] * 6, 1: [2, 2, 4, 2, 16, 16]}.get(seed)
    drawn = map(int, rng.integers(1, [4, 4, largest, min(largest, 9), largest, largest]))
    trials, heads, steps, batch, depth, hidden = sizes or drawn
    depth = 1 + (depth - 1) % 6 if variant.startswith("convolve") else depth
    keep = int(rng.choice([1, steps, rng.integers(1, steps + 1)]))
    shape = trials, steps, batch, depth, hidden, keep
    function, tensors = case(variant, *shape, seed % 2 == 1, seed, heads)
    assert_agree(kernels, function, tensors, device, constant_inputs=seed % 4 == 3)


def check_length(kernels, variant, steps, keep, device="cpu"):
    assert_agree(kernels, *case(variant, 1, steps, 1, 3, 4, keep, seed=steps, heads=1), device)


def check_views(kernels, variant, device="cpu"):
    """Operands, and the gradient that comes back, are views with gaps and odd addresses."""

    def through_views(kernels, *tensors):
        outputs = function(kernels, *(torch.stack([it, it], -1)[..., 1] for it in tensors))
        return torch.stack([outputs, 2 * outputs], -1).sum(1)

    function, tensors = case(variant, 2, 3, 2, 2, 5, 2)
    assert_agree(kernels, through_views, tensors, device)


def check_isolation(kernels, variant, device="cpu"):
    function, tensors = case(variant, 3, 3, 1, 3, 7, 2)
    clean = results(function, kernels, tensors, device)
    for tensor in tensors:
        tensor[1] = torch.nan
    poisoned = results(function, kernels, tensors, device)
    assert poisoned[0][1].isnan().all()
    for before, after in zip(clean, poisoned, strict=True):
        assert torch.equal(before[::2], after[::2])


def check_extremes(kernels, variant, device="cpu"):
    """Gates are far past where an exponential overflows, and rates so small that 1 − a² cancels."""
    function, tensors = case(variant, 2, 5, 2, 3, 12, 5)
    name = variant.split("+")[0]
    if name == "selective_scan":
        # With only tiny steps in the second case, their relative error shows.
        tensors[5] *= 0
        for bias in (torch.tensor([-200.0, 0, 30, 200]).repeat(3), -14):
            tensors[3][:] = bias
            assert_agree(kernels, function, tensors, device)
        return
    if name == "rg_lru":
        tensors[3][:] = torch.logspace(-9, 2, 12)
    # The biases of the gates, or what passes through a SiLU.
    tensors[2][..., :12:3] = torch.tensor([-200.0, 200, -30, 30])
    assert_agree(kernels, function, tensors, device)


EXTREME = ["selective_scan", "min_gru", "rg_lru", "convolve+bias+activate", "normalize+gates"]
