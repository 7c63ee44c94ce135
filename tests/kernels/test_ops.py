"""`explorer.ops` against torch and fla, in plain torch and on the kernels."""

import pytest
import torch
from torch.nn import functional as F

from explorer import ops
from explorer.kernels import Kernels
from explorer.kernels.one_trial import OnKernels
from tests.support.building import assert_near


def drawn(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(2, *shape, generator=generator) - 0.3 for shape in shapes]


def by_steps(query, key, value, decay, beta):
    """The gated delta rule as its paper writes it: S ← a·(I − βkkᵀ)·S + βkvᵀ."""
    state, outputs = torch.zeros(*key[:, 0].shape, value.shape[-1]), []
    for q, k, v, a, b in zip(
        *(it.unbind(1) for it in (query, key, value, decay, beta)), strict=True
    ):
        written = (b[..., None] * k)[..., None]
        transition = torch.eye(k.shape[-1]) - written * k[..., None, :]
        state = a[..., None, None] * transition @ state + written * v[..., None, :]
        outputs.append((q[..., None, :] @ state)[..., 0, :])
    return torch.stack(outputs, 1)


def convolved(x, weight, bias):
    return F.silu(F.conv1d(F.pad(x.mT, (3, 0)), weight, bias, groups=5)).mT


def summed(decay, drive):
    powers = decay ** torch.arange(7.0)[:, None, None]
    return (drive / powers).cumsum(1) * powers


CASES = {
    "scan": (
        lambda a, u: ops.scan(a + 1, u),
        lambda a, u: summed(a + 1, u),
        drawn((2, 1), (3, 7, 2, 5)),
    ),
    "delta_rule": (
        lambda q, k, v, a, b: ops.delta_rule(q, k, v, a, b, b),
        by_steps,
        drawn((3, 19, 2, 4), (3, 19, 2, 4), (3, 19, 2, 5), (3, 19, 2), (3, 19, 2)),
    ),
    "linear attention with shared keys": (
        ops.delta_rule,
        lambda q, k, v: torch.einsum("bts,bshv->bthv", (q[:, :, 0] @ k[:, :, 0].mT).tril(), v),
        drawn((3, 7, 1, 4), (3, 7, 1, 4), (3, 7, 2, 5)),
    ),
    "short_convolution": (
        lambda *operands: ops.short_convolution(*operands, activation="silu"),
        convolved,
        drawn((3, 7, 5), (5, 1, 4), (5,)),
    ),
}


def _around(x, weight, bias):
    x = ops.scan(x.sigmoid(), x) * (torch.arange(7) > 1)[:, None]  # with vectors of zeros
    parts = F.linear(x, weight, bias), F.layer_norm(x, [5], bias, weight[0]), F.rms_norm(x, [5])
    return sum(parts).view(-1, 5).view(x.shape) + F.normalize(x, dim=-1)


CASES["what runs on the kernels around them"] = _around, _around, drawn((3, 7, 5), (5, 5), (5,))


@pytest.mark.parametrize("how", ["plain", "alone", "packed"])
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients(name, how):
    ours, truth, operands = CASES[name]
    leaves = [it.clone().requires_grad_() for it in operands]
    kernels = Kernels(None if how == "plain" else torch.device("cpu"))

    def on_kernels(*given):
        with OnKernels(kernels, how == "packed", keeps_layout=how == "packed"):
            return ours(*given)

    def each(function):
        return torch.stack([function(*(it[trial] for it in leaves)) for trial in range(2)])

    actual, expected = (
        torch.vmap(on_kernels)(*leaves) if how == "packed" else each(on_kernels),
        each(truth),
    )
    mix = torch.randn(expected.shape, generator=torch.Generator().manual_seed(1))
    results = ((it, *torch.autograd.grad(it, leaves, mix)) for it in (actual, expected))
    for a, b in zip(*results, strict=True):
        assert_near(a, b, 2e-5)
    assert not kernels.fallbacks


def test_a_complex_scan_is_right_and_says_that_it_is_not_compiled():
    kernels = Kernels(torch.device("cpu"))
    with OnKernels(kernels, is_packed=False):
        states = ops.scan(torch.tensor(1j), torch.ones(1, 4, 1, dtype=torch.complex64))
    assert states.flatten().tolist() == [1, 1 + 1j, 1j, 0] and kernels.ran == "reference"


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.scan(x[:, :2], x),
        lambda x: ops.delta_rule(x, x, x),
        lambda x: ops.delta_rule(x[..., None], x[..., None], x[..., None], write=x[:, :2]),
        lambda x: ops.short_convolution(x, torch.ones(4, 2)),
        lambda x: ops.short_convolution(x, torch.ones(5, 2), activation="relu"),
    ],
)
def test_wrong_operands_are_refused(call):
    with pytest.raises(ValueError, match=r"needs .*, but \w+ is \(|'silu' or None"):
        call(torch.ones(3, 7, 5))
