"""Random cells, unusual ones, and the comparison of a compiled cell with eager torch."""

import random
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from explorer.custom.adapters.unfused_cells import Unfused
from explorer.kernels import Kernels
from explorer.kernels.compiler.cell import TracedCell
from tests.support.building import assert_near

UNARY = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": F.relu,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "elu": F.elu,
    "selu": F.selu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "mish": F.mish,
    "softplus": F.softplus,
    "softsign": F.softsign,
    "logsigmoid": F.logsigmoid,
    "hardtanh": F.hardtanh,
    "hardsigmoid": F.hardsigmoid,
    "exp": lambda x: x.clamp(max=2).exp(),
    "expm1": lambda x: (-x.abs()).expm1(),
    "log": lambda x: (x.square() + 0.5).log(),
    "log1p": lambda x: x.abs().log1p(),
    "sqrt": lambda x: (x * x + 0.1).sqrt(),
    "rsqrt": lambda x: (1 + x**2).rsqrt(),
    "cube": lambda x: x.tanh() ** 3,
    "power": lambda x: (x.abs() + 0.5) ** -1.3,
    "base": lambda x: 2 ** x.tanh(),
    "abs": torch.abs,
    "neg": lambda x: 1 - x / 3,
    "clamp": lambda x: x.clamp(-0.4, 0.7),
    "sin": torch.sin,
    "in_place": lambda x: (x * 2).add_(0.1).tanh_(),
    "detach": lambda x: x + x.sigmoid().detach(),
    "centre": lambda x: x - x.mean(-1, keepdim=True),
    "share": lambda x: x / (1 + x.abs().sum(1)[:, None]),
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[1:], eps=0.1),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[1:], eps=0.1),
    "normalize": lambda x: F.normalize(x + 2),
    "deviation": lambda x: x * (x.var(1, keepdim=True, unbiased=False) + 1).rsqrt(),
    "largest": lambda x: x - x.amax(1, keepdim=True),
}
BINARY = {
    "add": lambda a, b: torch.add(a, b, alpha=0.5),
    "sub": torch.sub,
    "mul": torch.mul,
    "div": lambda a, b: a / (1 + b.abs()),
    "max": torch.max,
    "min": torch.minimum,
    "where": lambda a, b: torch.where((a > 0.1) & (b < 0.3), a, 2 * b),
    "mask": lambda a, b: a * (b >= 0.05).float(),
    "lerp": lambda a, b: torch.lerp(a, b, 0.3),
    "pow": lambda a, b: (a.abs() + 0.5) ** b.tanh(),
}
ON_WEIGHTS = (
    lambda w: w,
    lambda w: w / w.norm(dim=1, keepdim=True),
    lambda w: w * F.softplus(w).mean(),
    lambda w: w.cumsum(1) / 2,
)


class RandomCell(nn.Module):
    """Each operation takes earlier values at random. Every state is a map of the last few."""

    def __init__(self, input_size, hidden, seed=0, operations=12):
        super().__init__()
        rng, self.weights = random.Random(seed), nn.ParameterList()
        self.sizes = [hidden, *(rng.randint(1, 20) for _ in range(rng.randint(0, 2)))]
        self.first, self.plan = rng.choice([0.0, 0.0, 0.3]), []
        widths = [input_size, *self.sizes]
        for _ in range(operations):
            a, b = (rng.randrange(max(len(widths) - 5, 0), len(widths)) for _ in range(2))
            kind = rng.choice(["unary", "unary", "binary", "binary", "map", "gain", "cat", "split"])
            if kind == "binary" and widths[a] != widths[b]:
                b = self._add(widths, *self._map(rng, widths[b], widths[a]), b)
            step, width = self._operation(rng, kind, widths[a], widths[b])
            self._add(widths, step, width, a, b)
        for size in self.sizes:
            parts = [
                rng.randrange(len(widths)),
                len(widths) - 1,
                0,
                rng.randint(1, len(self.sizes)),
            ]
            joined = self._add(
                widths, lambda *x: torch.cat(x, 1), sum(widths[i] for i in parts), *parts
            )
            self._add(widths, *self._map(rng, widths[joined], size), joined)

    def forward(self, x, state):
        values = [x, *(state or (x.new_full((len(x), it), self.first) for it in self.sizes))]
        for step, operands in self.plan:
            values.append(step(*(values[it] for it in operands)))
        return tuple(it.tanh() for it in values[1 - 2 * len(self.sizes) :: 2])

    def _add(self, widths, step, width, *operands):
        self.plan.append((step, operands))
        widths.append(width)
        return len(widths) - 1

    def _weight(self, *shape):
        index = len(self.weights)
        self.weights.append(torch.randn(shape) / shape[-1] ** 0.5)
        return lambda: self.weights[index]

    def _map(self, rng, depth, width):
        weight, bias, change = (
            self._weight(width, depth),
            self._weight(width),
            rng.choice(ON_WEIGHTS),
        )
        forms = (
            lambda x, *_: F.linear(x, change(weight()), bias()),
            lambda x, *_: x @ change(weight()).T,
            lambda x, *_: (change(weight()) @ x.T).T + bias(),
        )
        return rng.choice(forms), width

    def _operation(self, rng, kind, width, other):
        if kind == "unary":
            function = rng.choice(list(UNARY.values()))
            return lambda x, _: function(x), width
        if kind == "binary":
            return rng.choice(list(BINARY.values())), width
        if kind == "gain":
            gain = self._weight(rng.choice([1, width]))
            return lambda x, _: x * gain().exp(), width
        if kind == "cat":
            return lambda *both: torch.cat(both, -1), width + other
        if kind == "split" and width > 1:
            first = rng.randrange(1, width)
            return lambda x, _: x.split([first, width - first], 1)[1], width - first
        return self._map(rng, width, rng.randint(1, 40))


class Inline(nn.Module):
    """h ← body(self, W x + U h + b, h)."""

    def __init__(self, input_size, hidden, body):
        super().__init__()
        self.linear, self.body = nn.Linear(input_size + hidden, hidden), body
        self.square = nn.Parameter(torch.randn(hidden, hidden) / hidden**0.5)

    def forward(self, x, h):
        h = x.new_zeros(len(x), len(self.square)) if h is None else h
        return self.body(self, self.linear(torch.cat([x, h], 1)), h)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).to(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + ctx.saved_tensors[0].abs()) ** 2


class Nested(nn.LSTMCell):
    def forward(self, x, state):
        h, c = super().forward(x, state and state[1])
        return h, (h, c)


class Carried(NamedTuple):
    h: torch.Tensor
    trace: torch.Tensor


class LearnedStart(nn.Module):
    def __init__(self, input_size, hidden):
        super().__init__()
        self.start, self.cell = nn.Parameter(torch.zeros(hidden)), nn.GRUCell(input_size, hidden)

    def forward(self, x, state):
        start = self.start.expand(len(x), -1)
        state = state or Carried(start, torch.stack([start, start + 1], 1))
        h = self.cell(x, state.h + state.trace.mean(1))
        return Carried(h, 0.5 * state.trace + 0.1 * h[:, None])


def _heads(cell, a, h):
    blocks = cell.square[:, : a.shape[1] // 2].view(2, a.shape[1] // 2, -1)
    mixed = torch.einsum("bhi,hoi->bho", h.view(len(h), 2, -1), blocks)
    return F.layer_norm(a.view_as(mixed) + mixed, mixed.shape[2:]).flatten(1).tanh()


def _assigned(cell, a, h):
    result = torch.zeros_like(a)
    result[:, :3], result[:, 3:] = a[:, -3:].tanh(), h[:, 3:] * 0.5 + a[:, :-3].sigmoid()
    return result


UNUSUAL = {
    "heads": _heads,
    "inner and outer products": lambda cell, a, h: (
        torch.einsum("bi,bi->b", a, h)[:, None] + (a[:, :3, None] @ a[:, None]).sum(1)
    ).tanh(),
    "rounded": lambda cell, a, h: (a + (a.round() - a).detach() / 4).tanh(),
    "assigned slices": _assigned,
    "surrogate gradient": lambda cell, a, h: 0.5 * h + Spike.apply(a - 0.01) * 0.3,
    "orthogonal": lambda cell, a, h: (a + h @ torch.matrix_exp(cell.square - cell.square.T)).tanh(),
    "tied": lambda cell, a, h: (a + (h @ cell.square).tanh() @ cell.square.T).tanh(),
    "masked": lambda cell, a, h: (a * torch.linspace(0, 1, a.shape[1]).to(a)).tanh(),
    "ones": lambda cell, a, h: a.tanh() + F.pad(h[:, 1:], (0, 1), value=1.0) @ cell.square / 4,
}


def traced(module, input_size):
    def step(weights, x, state):
        with Unfused():
            return torch.func.functional_call(module, weights, (x, state))

    example = {name: it.detach() for name, it in module.named_parameters()}
    return TracedCell("The cell", step, example, example, input_size)


def assert_equals_eager(module, input_size, kind="cpu", device="cpu", batch=19, steps=11, keep=5):
    """Two trials on the compiled loops, against the module itself in float64."""
    module, generator = module.to(device), torch.Generator().manual_seed(0)
    kernels, cell = Kernels(torch.device(kind)), traced(module, input_size)

    def drawn(*shape):
        return torch.randn(shape, generator=generator).to(device)

    weights = {n: it.detach() + 0.05 * drawn(2, *it.shape) for n, it in module.named_parameters()}
    leaves = [it.requires_grad_() for it in (drawn(2, steps, batch, input_size), *weights.values())]
    outputs = kernels.recur(cell, weights, leaves[0], keep)
    assert not kernels.fallbacks, kernels.fallbacks
    mix = drawn(*outputs.shape)
    actual = outputs, *torch.autograd.grad(outputs, leaves, mix, materialize_grads=True)
    with torch.no_grad():
        assert torch.equal(kernels.recur(cell, weights, leaves[0], keep), outputs)

    def eager(trial, dtype):
        inputs, *own = own_leaves = [it[trial].detach().to(dtype).requires_grad_() for it in leaves]
        state, results = None, []
        for x in inputs:
            state = torch.func.functional_call(
                module, dict(zip(weights, own, strict=True)), (x, state)
            )
            results.append(state if isinstance(state, torch.Tensor) else state[0])
        last = torch.stack(results[-keep:])
        return last, *torch.autograd.grad(
            last, own_leaves, mix[trial].to(last), materialize_grads=True
        )

    for trial in range(2):
        exact, rounded = eager(trial, torch.float64), eager(trial, torch.float32)
        for ours, plain, truth in zip(actual, rounded, exact, strict=True):
            # Some cells amplify rounding, so the yardstick is what float32 costs eager torch.
            if scale := truth.abs().max().item():
                rounding = (plain - truth).abs().max().item() / scale
                assert_near(ours[trial], truth, max(2e-5, 10 * rounding))


def check_random(kernels, seed, device="cpu", kind="cuda"):
    torch.manual_seed(seed)
    rng = random.Random(seed)
    input_size, steps = rng.randint(1, 9), rng.randint(1, 12)
    cell = RandomCell(input_size, rng.randint(1, 24), seed)
    sizes = rng.randint(1, 35), steps, rng.randint(1, steps)
    assert_equals_eager(cell, input_size, kind, device, *sizes)


def _through(functions):
    def body(cell, a, h):
        parts = [UNARY[it](a) if it in UNARY else BINARY[it](a, h - a / 3) for it in functions]
        return sum(parts) / (2 * len(parts))

    return body


_FUNCTIONS = [*UNARY, *BINARY]
NAMED = {
    **{name: lambda *sizes, it=it: Inline(*sizes, it) for name, it in UNUSUAL.items()},
    **{
        " ".join(_FUNCTIONS[at : at + 8]): lambda *sizes, at=at: Inline(
            *sizes, _through(_FUNCTIONS[at : at + 8])
        )
        for at in range(0, len(_FUNCTIONS), 8)
    },
    "learned start": LearnedStart,
    "nested": Nested,
    "LSTMCell": nn.LSTMCell,
    "GRUCell": nn.GRUCell,
    "RNNCell": nn.RNNCell,
    "relu RNNCell": lambda *sizes: nn.RNNCell(*sizes, bias=False, nonlinearity="relu"),
}


def check_named(kernels, name, device="cpu", kind="cuda"):
    torch.manual_seed(0)
    assert_equals_eager(NAMED[name](5, 10), 5, kind, device, steps=9)
