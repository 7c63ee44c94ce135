"""Compiled cells against eager torch, and the cells that must not be compiled."""

import math
import os
import subprocess
import sys

import pytest
import torch

from explorer.kernels import Kernels
from tests.support import cell_cases
from tests.support.cell_cases import NAMED, Inline, traced
from tests.support.cells import Gru

CPU, QUICK = torch.device("cpu"), ("LSTMCell", "learned start", "surrogate gradient", 0, 1)


def tiered(cases):
    """Each case compiles for a few seconds."""
    return [pytest.param(it, marks=[pytest.mark.slow] * (it not in QUICK)) for it in cases]


@pytest.mark.parametrize("seed", tiered(range(16)))
def test_random_cells_equal_eager_torch(seed):
    cell_cases.check_random(None, seed, kind="cpu")


@pytest.mark.parametrize("name", tiered(NAMED))
def test_every_function_and_unusual_cells_equal_eager_torch(name):
    cell_cases.check_named(None, name, kind="cpu")


def outputs_of(module, inputs, **changed):
    kernels = Kernels(CPU)
    weights = {name: it[None] for name, it in module.named_parameters()} | changed
    return kernels.recur(
        traced(module, inputs.shape[-1]), weights, inputs, inputs.shape[1]
    ), kernels


class Functions(torch.nn.Module):
    NAMES = "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sqrt", "erf", "relu", "abs", "round"

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))

    def forward(self, x, state):
        x = x * self.gain
        results = [getattr(torch, name)(x) for name in self.NAMES]
        return torch.cat([*results, torch.maximum(x.new_ones(1), x), x.clamp(-1, 1)], 1)


def test_functions_keep_their_digits_their_infinities_and_their_nans():
    sizes = torch.cat(
        [torch.logspace(-30, 37, 68), torch.linspace(0, 20, 401), torch.tensor([math.inf])]
    )
    inputs = torch.cat([sizes, -sizes, torch.tensor([math.nan])])[:, None]
    module = Functions()
    actual = outputs_of(module, inputs[None, None])[0][0, 0]
    expected = module(inputs.double(), None).float()
    torch.testing.assert_close(actual, expected, rtol=3e-6, atol=1e-37, equal_nan=True)


def test_lanes_that_pad_a_batch_cannot_spoil_a_gradient():
    class Logarithm(Gru):
        def forward(self, x, h):
            return super().forward(x.log(), h)

    module = Logarithm(2, 6)
    outputs_of(module, torch.rand(1, 3, 5, 2) + 0.1)[0].sum().backward()
    assert all(it.grad.isfinite().all() for it in module.parameters())


def test_inputs_that_need_no_padding_are_not_written_to():
    """Even a write of nothing would make autograd refuse a residual connection."""
    inputs = Kernels(CPU).arrange(torch.rand(1, 3, 16, 2))
    outputs_of(Gru(2, 6), inputs)
    assert inputs._version == 0


def test_a_nan_stays_in_its_own_trial():
    module, inputs = Gru(2, 6), torch.randn(1, 5, 5, 2)
    weights = {
        name: it.detach().repeat(3, *[1] * it.dim()) for name, it in module.named_parameters()
    }
    weights["h2h.weight"][1, 0, 0] = math.nan
    outputs, _ = outputs_of(module, inputs, **{n: it.requires_grad_() for n, it in weights.items()})
    for values in outputs, *torch.autograd.grad(outputs.sum(), list(weights.values())):
        assert torch.equal(values[0], values[2]) and values[1].isnan().any()


class ClipsItsGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: gradient.clamp(-50, 50))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda cell, a, h: a.cumsum(1).tanh(), "uses cumsum"),
        (lambda cell, a, h: a.sort(1).values, "uses sort"),
        (lambda cell, a, h: torch.fft.fft(a).real, "uses fft"),
        (lambda cell, a, h: a - a.mean(0), "mixes the sequences"),
        (lambda cell, a, h: a + h.flip(0), "mixes the sequences"),
        (lambda cell, a, h: (a @ a.T).softmax(1) @ a, "mixes the sequences"),
        (lambda cell, a, h: a + torch.arange(len(a))[:, None], "sequences of a batch differently"),
        (lambda cell, a, h: torch.dropout(a, 0.1, True), "draws random numbers"),
        (lambda cell, a, h: a if h.sum() > 0 else -a, "reads a tensor's value"),
        (lambda cell, a, h: a.double().tanh().float(), "computes in torch.float64"),
        (lambda cell, a, h: a - a.max(1, True)[0], "uses max along an axis (amax is covered)"),
        (lambda cell, a, h: a / len(a), "other numbers"),
        (lambda cell, a, h: a + h @ ClipsItsGradient.apply(cell.square), "other numbers"),
    ],
)
def test_what_is_not_covered_is_named_and_left_to_the_plain_loop(body, reason):
    outputs, kernels = outputs_of(Inline(2, 6, body), torch.rand(1, 3, 4, 2))
    (note,) = kernels.fallbacks
    assert outputs is None and kernels.ran == "reference"
    assert reason in note and "\n" not in note


@pytest.mark.slow
def test_workers_that_start_together_share_one_cache(tmp_path):
    program = """
from numba.core import event
from tests.support import cell_cases, cells
with event.install_recorder("numba:compile") as compiled:
    cell_cases.assert_equals_eager(cells.Mgu(3, 7), 3)
print(len(compiled.buffer))
"""

    def start():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.Popen(
            [sys.executable, "-c", program], env=environment, stdout=-1, text=True
        )

    assert all(int(it.communicate()[0]) > 0 for it in [start() for _ in range(3)])
    files = sorted(tmp_path.glob("explorer/*.py"))
    assert len(files) == 2
    files[0].write_text("damaged")
    assert int(start().communicate()[0]) == 0
