"""KDA, DeltaProduct, Mamba-3 and attention's options, against plain torch and fla's naive code."""

import math

import pytest
import torch
import torch.nn.functional as F

from explorer.kernels import Kernels
from explorer.models import Call
from tests.kernels.test_matrix_state import naive_recurrence
from tests.support.building import assert_near, network_of, weights_of

HIDDEN, HEADS, LENGTH = 16, 2, 21


def filtered(w, name, x):
    """A projection, its causal filter and a SiLU, for (batch, time, hidden) inputs."""
    values, taps = F.linear(x, w[name]).mT, w[f"{name}_taps"].flip(-1)
    return F.silu(F.conv1d(F.pad(values, (taps.shape[-1] - 1, 0)), taps, groups=len(taps))).mT


def unit(values):
    return values * (values.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def rms(values, gain):
    return F.rms_norm(values, gain.shape, gain, 1e-5)


def heads(values, count=HEADS):
    return values.unflatten(-1, (count, -1))


def kda(w, x, negative_eigenvalues=False):
    q, k, v = (heads(filtered(w, name, x)) for name in ("query", "key", "value"))
    step, gate = (
        heads(F.linear(F.linear(x, w[f"{name}_down"]), w[f"{name}_up"], w[f"{name}_bias"]))
        for name in ("step", "gate")
    )
    log_decay = -w["log_rate"].exp()[:, None] * F.softplus(step)
    beta = F.linear(x, w["beta"]).sigmoid() * (1 + negative_eigenvalues)
    mixed, _ = naive_recurrence("kda")(unit(q), unit(k), v, log_decay, beta)
    return F.linear((rms(mixed, w["gain"]) * gate.sigmoid()).flatten(2), w["output"])


def delta_product(w, x, reflections=2):
    def steps(values):
        return heads(values.unflatten(-1, (reflections, -1)).flatten(1, 2))

    q = heads(filtered(w, "query", x))
    k, v = (steps(filtered(w, name, x)) for name in ("key", "value"))
    beta = 2 * steps(F.linear(x, w["beta"]))[..., 0].sigmoid()
    log_decay = -w["log_rate"].exp() * F.softplus(F.linear(x, w["step"], w["step_bias"]))
    mixed, _ = naive_recurrence("gated_delta_product")(
        unit(q), unit(k), v, log_decay, beta, q.shape[-1] ** -0.5, num_householder=reflections
    )
    gated = rms(mixed, w["gain"]) * F.silu(heads(F.linear(x, w["gate"])))
    return F.linear(gated.flatten(2), w["output"])


def mamba3(w, x, rotation=True, states=16):
    """The paper's recurrence, with each turning pair of channels as one complex number."""
    step, rate, share = F.linear(x, w["step_rate_share"]).chunk(3, -1)
    step, share = F.softplus(step + w["step_bias"]), share.sigmoid()
    decay = (-step * torch.where(rate >= 0, 1 + rate, 1 / (1 + rate.abs())).clamp(1e-4)).exp()
    q, k = (
        rms(F.linear(x, w[name]), w[f"{name}_gain"])[:, :, None] + heads(w[f"{name}_bias"])
        for name in ("query", "key")
    )
    if rotation:
        angles = (step[..., None] * math.pi * F.linear(x, w["angle"]).tanh()[:, :, None]).cumsum(1)
        turns = torch.polar(torch.ones(()), F.pad(angles, (0, states // 2 - angles.shape[-1])))
        q, k = (
            torch.view_as_real(torch.view_as_complex(heads(each, states // 2)) * turns).flatten(-2)
            for each in (q, k)
        )
    v = heads(F.linear(x, w["value"]))
    state, earlier, outputs = 0, 0, []
    for t in range(x.shape[1]):
        a, delta, own = (gate[:, t, :, None, None] for gate in (decay, step, share))
        written = k[:, t, :, :, None] * v[:, t, :, None]
        state = a * state + (1 - own) * delta * a * earlier + own * delta * written
        outputs.append((state * q[:, t, :, :, None]).sum(-2))
        earlier = written
    mixed = (torch.stack(outputs, 1) + w["D"][:, None] * v).flatten(2)
    return F.linear(mixed * F.silu(F.linear(x, w["gate"])), w["output"])


def attention(w, x, qk_norm=False, window=LENGTH, position="rotary"):
    q, k, v = (
        heads(each).transpose(1, 2) for each in F.linear(x, w["query_key_value"]).chunk(3, -1)
    )
    if qk_norm:
        q, k = rms(q, w["query_gain"]), rms(k, w["key_gain"])
    steps, size = torch.arange(x.shape[1]), q.shape[-1]
    if position == "rotary":
        angles = (steps[:, None] * 10_000 ** (-torch.arange(0, size, 2) / size)).repeat(1, 2)
        q, k = (
            each * angles.cos()
            + torch.cat([-each[..., size // 2 :], each[..., : size // 2]], -1) * angles.sin()
            for each in (q, k)
        )
    is_hidden = (steps[:, None] < steps) | (steps[:, None] - steps >= window)
    shares = (q @ k.mT / size**0.5).masked_fill(is_hidden, -math.inf).softmax(-1)
    return F.linear((shares @ v).transpose(1, 2).flatten(2), w["output"])


def moved_weights(architecture, inputs=3, outputs=2):
    """A network and its float32 parameters, moved off the ones and zeros that they start from."""
    network, parameters = network_of(architecture, inputs, outputs)
    noise = torch.randn(parameters.shape, generator=torch.Generator().manual_seed(0))
    return network, (parameters.float() + 0.2 * noise).requires_grad_()


def of_layer(weights, prefix):
    return {name.removeprefix(f"{prefix}."): values for name, values in weights.items()}


def assert_same_with_gradients(ours, theirs, leaves):
    mix = torch.randn(ours.shape, generator=torch.Generator().manual_seed(1))
    assert_near(ours.detach(), theirs.detach(), 1e-4)
    actual, expected = (
        torch.autograd.grad(each, leaves, mix, retain_graph=True) for each in (ours, theirs)
    )
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.parametrize("keep", [LENGTH, 4, 1])
@pytest.mark.parametrize("path", ["reference", "auto"])
@pytest.mark.parametrize(
    ("plain", "options"),
    [
        *((kda, options) for options in ({}, {"negative_eigenvalues": True})),
        *((delta_product, {"reflections": count}) for count in (1, 2, 3)),
        *((mamba3, options) for options in ({}, {"rotation": False}, {"states": 6})),
        (attention, {"qk_norm": True}),
        (attention, {"qk_norm": True, "position": "none", "window": 5}),
        *((attention, {"window": window}) for window in (2, 20, 99)),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_outputs_and_gradients(plain, options, path, keep):
    given = {"name": plain.__name__, "hidden": HIDDEN, "heads": HEADS, "layers": 1} | options
    network, parameters = moved_weights(given)
    weights = of_layer(weights_of(network, parameters), "layer1")
    x = torch.randn(3, LENGTH, HIDDEN, generator=torch.Generator().manual_seed(2)).requires_grad_()
    call = Call(Kernels(torch.device("cpu"), path), keep)
    ours = network.layers["layer1"](weights, call.kernels.arrange(x.transpose(0, 1)[None]), call)
    theirs = plain({name: values[0] for name, values in weights.items()}, x, **options)
    assert_same_with_gradients(ours[0].transpose(0, 1), theirs[:, -keep:], [x, parameters])
    assert not call.kernels.fallbacks


def mamba3_case(options):
    """A layer, its weights and its inputs, which no change to the initialisation moves."""
    entry = {"name": "mamba3", "hidden": HIDDEN, "heads": HEADS} | options
    layer, generator = network_of(entry, 3, 2)[0].layers["layer1"], torch.Generator().manual_seed(0)
    weights = {
        name: 0.3 * torch.randn(1, *shape, generator=generator)
        for name, shape in sorted(layer.shapes.items())
    }
    return layer, weights, torch.randn(1, LENGTH, 1, HIDDEN, generator=generator).requires_grad_()


@pytest.mark.parametrize("path", ["reference", "auto"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.73863, -1.0669, -0.20507, 0.016195, 0.11641, -0.11155]),
        (
            {"parametrization": "mup", "base_hidden": 8},
            [-0.04214, -0.12108, -0.023932, -0.097686, 0.24589, 0.55694],
        ),
    ],
    ids=["one group", "two groups"],
)
def test_mamba3_gives_its_authors_numbers(options, expected, path):
    """They are from the module `Mamba3` of state-spaces/mamba, on its `mamba3_siso_step_ref`."""
    layer, weights, x = mamba3_case(options)
    last = layer(weights, x, Call(Kernels(torch.device("cpu"), path), 1))[0, -1, 0]
    (gradient,) = torch.autograd.grad(last.sum(), x)
    assert [*last[:3].tolist(), *gradient[0, -3, 0, :3].tolist()] == pytest.approx(expected, 1e-3)
