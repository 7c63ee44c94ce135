"""Each layer against its published equations and checked values."""

import math

import mpmath
import numpy as np
import pytest
import torch
from pytest import approx
from torch.nn import functional

from explorer.kernels import Kernels
from explorer.kernels.attention import attend
from explorer.kernels.reference import _bounded_root
from explorer.models import Call
from explorer.models.normalized_lstm import variances
from tests.support.building import assert_near, network_of, outputs_of, weights_of


def built(architecture, inputs=1, **changes):
    """The first layer of an architecture, and one trial's initial weights for it."""
    network, parameters = network_of(architecture, inputs, 1, **changes)
    layer, weights = network.layers["layer1"], weights_of(network, parameters)
    return layer, {name: weights[f"layer1.{name}"][0] for name in layer.shapes}


def initial(architecture, **changes):
    return built({"hidden": 500} | architecture, **changes)[1]


def applied(layer, weights, inputs, **call):
    """Run one trial on (time, batch, feature) inputs."""
    packed = {name: values[None] for name, values in weights.items()}
    return layer(packed, inputs[None], Call(Kernels(), len(inputs), **call))[0]


def normal(*shape):
    return torch.randn(
        shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64
    )


def jittered(weights):
    """So that no zero or one in the initial weights can hide a mistake."""
    return {name: values + 0.1 * normal(*values.shape) for name, values in weights.items()}


@pytest.mark.parametrize(("name", "gates"), [("gru", 3), ("lstm", 4)])
def test_chrono_spreads_time_scales_up_to_the_memory(name, gates):
    weights = initial({"name": name, "init": "chrono"}, memory=100)
    bias = (weights["bias_ih"] + weights["bias_hh"]).view(gates, -1)
    times = 1 / (1 - bias[1].sigmoid())
    assert 2 <= times.min() < 4 and 98 < times.max() <= 100
    assert torch.equal(bias[0], -bias[1] if name == "lstm" else 0 * bias[1])
    assert not bias[2:].any()


def test_diagonal_eigenvalues_start_on_the_tasks_ring():
    setting = {"memory": 20, "task": {"name": "teacher_student", "max_angle": 0.3}}
    plain = initial({"name": "complex_diagonal", "normalize": True}, **setting)
    decay = torch.complex(plain["decay_re"], plain["decay_im"])
    assert 0.95 <= decay.abs().min() < 0.951 and 0.999 < decay.abs().max() < 1
    assert 0 < decay.angle().min() < 0.01 and 0.29 < decay.angle().max() <= 0.3
    torch.testing.assert_close(plain["gamma"] ** 2, 1 - decay.abs() ** 2)


@pytest.mark.parametrize("name", ["complex_diagonal", "lru"])
def test_both_diagonal_layers_start_as_the_same_function(name):
    setting = {"hidden": 8, "normalize": True}
    weights = initial({"name": "complex_diagonal"} | setting)
    decay = torch.complex(weights["decay_re"], weights["decay_im"])
    driving, reading = (torch.complex(*weights[key].flatten().chunk(2)) for key in "BC")
    response = (
        reading.conj() * weights["gamma"] * driving * decay ** torch.arange(12)[:, None]
    ).sum(1)
    impulse = torch.eye(1, 12, dtype=torch.float64).view(1, 12, 1, 1)
    outputs = outputs_of(*network_of({"name": name} | setting, 1, 1), impulse)
    torch.testing.assert_close(outputs.flatten(), response.real)


def test_block_diagonal_is_a_linear_rnn_with_those_blocks():
    layer, weights = built({"name": "block_diagonal", "hidden": 6, "block_size": 3})
    dense, _ = built({"name": "linear_rnn", "hidden": 6})
    whole = weights | {"A": torch.block_diag(*weights["A"])}
    inputs = normal(9, 2, 1)
    torch.testing.assert_close(applied(layer, weights, inputs), applied(dense, whole, inputs))
    assert torch.linalg.eigvals(weights["A"]).abs().max() < 1


@pytest.mark.parametrize(
    ("gammas", "spread", "constants", "state_variance"),
    [
        ((2, 2, 1), "root", (0.448054, 0.149830), 1.04),
        ((1, 1, 1), "root", (0.242921, 0.125551), 1.15),
        ((0.5, 0.5, 0.5), "root", (0.104004, 0.047782), 1.71),
        ((2, 2, 1), "sum", (0.557045, 0.161194), 0.84),
        ((1, 1, 1), "sum", (0.339924, 0.137441), 0.87),
        ((0.5, 0.5, 0.5), "sum", (0.163705, 0.050906), 0.88),
    ],
)
def test_the_normalized_lstms_constants(gammas, spread, constants, state_variance):
    options = dict(zip(("gamma_x", "gamma_h", "gamma_c"), gammas, strict=True))
    layer, weights = built(
        {"name": "normalized_lstm", "hidden": 128, "gate_spread": spread} | options, 128
    )
    found = [weights[name][0].item() ** -2 for name in ("cell_scale", "state_scale")]
    # The table's Gauss–Hermite quadrature is good to four digits; see the next test.
    assert found == approx(constants, rel=2e-4)
    assert applied(layer, weights, normal(60, 32, 128))[30:].var().item() == approx(
        state_variance, rel=0.1
    )


@pytest.mark.parametrize("spread", [0.5, 4, 20])
def test_the_constants_match_adaptive_quadrature(spread):
    def mean_square(function):
        return float(mpmath.quad(lambda z: function(z) ** 2 * mpmath.npdf(z), [-10, -1, 0, 1, 10]))

    gate = mean_square(lambda z: mpmath.sigmoid(spread * z))
    cell = mean_square(lambda z: mpmath.tanh(spread * z)) * gate / (1 - gate)
    found = np.ravel(variances(spread, 1, np.zeros((4, 1))))
    assert found == approx([cell, mean_square(mpmath.tanh) * gate], rel=1e-8)


def test_a_forget_bias_enters_the_cell_variance():
    cell, _ = variances(math.hypot(2, 2), 1, np.array([[0.0], [1], [0], [0]]))
    assert cell.item() == approx(0.559604, rel=2e-4)


@pytest.mark.parametrize("kind", ["normalized", "weight", "layer", "batch"])
def test_normalised_lstms_follow_their_equations(kind):
    options = (
        {"name": "normalized_lstm"} if kind == "normalized" else {"name": "lstm", "norm": kind}
    )
    layer, w = built(options | {"hidden": 5}, 3)
    assert w["gamma_x"].unique().item() == {"normalized": 2, "batch": 0.1}.get(kind, 1)
    w, inputs, mask = jittered(w), normal(7, 4, 3), 2.0 * (normal(4, 5) > 0)

    def standard(values):
        if kind == "layer":
            return functional.layer_norm(values, values.shape[-1:])
        return functional.batch_norm(values, None, None, training=True)

    def through(name, values):
        if kind in ("layer", "batch"):
            return standard(values @ w[name].T)
        return values @ functional.normalize(w[name], dim=1).T

    state, memory, expected = torch.zeros(4, 5).double(), 0, []
    for x in inputs:
        gates = w["gamma_x"] * through("weight_ih", x) + w["gamma_h"] * through(
            "weight_hh", state * mask
        )
        i, f, g, o = (gates + w["bias"]).chunk(4, 1)
        memory = i.sigmoid() * g.tanh() + f.sigmoid() * memory
        if kind == "normalized":
            shown = (w["gamma_c"] * memory * w["cell_scale"]).tanh() * w["state_scale"]
        elif kind == "weight":
            shown = memory.tanh()
        else:
            shown = (w["gamma_c"] * standard(memory) + w["shift_c"]).tanh()
        expected.append(state := o.sigmoid() * shown)
    actual = applied(layer, w, inputs, masks={"recurrent": mask[None].double()})
    torch.testing.assert_close(actual, torch.stack(expected))


def test_the_normalized_lstm_gets_symbols_through_a_fixed_rotation():
    network, parameters = network_of("normalized_lstm", 7, 2, symbolic=True)
    matrix = weights_of(network, parameters)["rotation.matrix"][0]
    torch.testing.assert_close(matrix.T @ matrix, 7 * torch.eye(7).double())
    assert "rotation.matrix" not in network.layout.parameters


def test_s4d_impulse_response():
    layer, weights = built({"name": "s4d", "hidden": 1, "states": 4, "min_step": 0.1})
    weights |= {
        "C_re": torch.ones(2).double(),
        "C_im": torch.zeros(2).double(),
        "D": 0 * weights["D"],
    }
    response = applied(layer, weights, torch.eye(3, 1).double()[..., None])
    assert response.flatten().tolist() == approx([0.387011, 0.350341, 0.300985], abs=1e-6)


def test_s4d_channels_are_separate_convolutions():
    layer, w = built({"name": "s4d", "hidden": 3, "states": 6})
    w, inputs = jittered(w), normal(8, 2, 3)
    modes = torch.complex(-w["log_rate"].exp(), w["frequency"]).view(3, 3)
    decay = (w["log_step"].exp()[:, None] * modes).exp()
    gains = torch.complex(w["C_re"], w["C_im"]).view(3, 3) * (decay - 1) / modes
    last = sum(2 * (gains * decay**lag).sum(1).real * inputs[-1 - lag] for lag in range(8))
    torch.testing.assert_close(applied(layer, w, inputs)[-1], last + w["D"] * inputs[-1])


def test_min_gru_follows_its_equation_and_takes_chrono():
    layer, w = built({"name": "min_gru", "hidden": 300, "init": "chrono"}, 3, memory=50)
    times = 1 / w["gate_bias"].sigmoid()
    assert 2 <= times.min() < 3 and 49 < times.max() <= 50
    state = 0
    for x in (inputs := normal(6, 2, 3)):
        z = (x @ w["gate"].T + w["gate_bias"]).sigmoid()
        state = (1 - z) * state + z * (x @ w["weight"].T + w["bias"])
    torch.testing.assert_close(applied(layer, w, inputs)[-1], state)


def test_rg_lru_checked_values():
    layer, w = built({"name": "rg_lru", "hidden": 1})
    w = {name: 0 * values for name, values in w.items()} | {
        "rate": torch.tensor([1 / 0.9 - 1]).double().log()
    }
    states = applied(layer, w, torch.tensor([[2.0, 0], [0, 2]]).double()[..., None])
    assert states.flatten().tolist() == approx([1, 0, 0.6561, 0.754674], abs=1e-6)


def test_rg_lru_initialisation_and_heads():
    base = (-functional.softplus(initial({"name": "rg_lru"})["rate"])).exp()
    assert 0.9 <= base.min() < 0.902 and 0.997 < base.max() <= 0.999
    rate = initial({"name": "rg_lru", "init": "chrono"}, memory=50)["rate"]
    times = 1 / (1 - (-4 * functional.softplus(rate)).exp())
    assert 2 <= times.min() < 3 and 49 < times.max() <= 50
    (split, w), (whole, _) = (
        built({"name": "rg_lru", "hidden": 6, "heads": heads}) for heads in (2, 1)
    )
    joined = w | {name: torch.block_diag(*w[name]) for name in ("rate_gate", "input_gate")}
    torch.testing.assert_close(
        applied(split, w, normal(5, 2, 6)), applied(whole, joined, normal(5, 2, 6))
    )


def test_the_roots_derivative_is_capped():
    values = torch.tensor([0, 1e-8, 0.25], dtype=torch.float64, requires_grad=True)
    roots = _bounded_root(values)
    assert roots.tolist() == approx([0, 1e-4, 0.5])
    assert torch.autograd.grad(roots.sum(), values)[0].tolist() == approx([1000, 1000, 1])


def test_mamba_follows_its_equations():
    layer, w = built({"name": "mamba", "hidden": 3, "states": 4})
    assert w["log_rate"].view(4, 6).exp()[:, 0].tolist() == approx([1, 2, 3, 4])
    steps = functional.softplus(w["step_bias"])
    assert ((steps >= 0.001) & (steps <= 0.1)).all()
    w, inputs = jittered(w), normal(7, 2, 3)
    channels = (inputs @ w["input"].T).permute(1, 2, 0)
    convolved = functional.conv1d(channels, w["taps"].flip(-1), w["taps_bias"], padding=3, groups=6)
    state = 0
    for u in functional.silu(convolved[..., :7]).permute(2, 0, 1):
        low, b, c = (u @ w["selection"].T).split([1, 4, 4], 1)
        step = functional.softplus(low @ w["step"].T + w["step_bias"])[..., None]
        state = (-step * w["log_rate"].view(4, 6).T.exp()).exp() * state + step * b[:, None] * u[
            ..., None
        ]
        output = (state * c[:, None]).sum(2) + w["D"] * u
    expected = (output * functional.silu(inputs[-1] @ w["gate"].T)) @ w["output"].T
    torch.testing.assert_close(applied(layer, w, inputs)[-1], expected)


def test_attention_without_positions_is_torchs_transformer():
    options = {"name": "attention", "hidden": 8, "heads": 2, "layers": 1, "position": "none"}
    network, parameters = network_of(options, 3, 2)
    w = {name: values[0] for name, values in weights_of(network, parameters).items()}
    block = torch.nn.TransformerEncoderLayer(8, 2, 32, 0, "gelu", norm_first=True).double()
    theirs = {
        "self_attn.in_proj_weight": w["layer1.query_key_value"],
        "self_attn.out_proj.weight": w["layer1.output"],
        "linear1.weight": w["layer1.mlp.up"],
        "linear1.bias": w["layer1.mlp.up_bias"],
        "linear2.weight": w["layer1.mlp.down"],
        "linear2.bias": w["layer1.mlp.down_bias"],
    }
    block.load_state_dict(theirs, strict=False)
    inputs, mask = normal(6, 2, 3), torch.nn.Transformer.generate_square_subsequent_mask(6).double()
    inner = block(functional.linear(inputs, w["encoder.weight"], w["encoder.bias"]), mask)
    expected = functional.linear(
        functional.layer_norm(inner, [8]), w["readout.weight"], w["readout.bias"]
    )
    torch.testing.assert_close(outputs_of(network, parameters, inputs[None])[0], expected)


def test_rotary_scores_depend_on_distance_alone():
    query, key = normal(2, 1, 1, 1, 1, 10).expand(2, 1, 10, 1, 1, 10)
    shares = attend(query, key, torch.eye(10).to(key).view(key.shape), 1.0, 10, True)[0, :, 0, 0]
    # Against the share of a query's own step, the softmax's sum cancels.
    scores = (shares / shares.diagonal()[:, None]).tril()
    torch.testing.assert_close(scores[1:, 1:], scores[:-1, :-1])
    assert scores[3, 0] != approx(scores[0, 0])


@pytest.mark.parametrize(
    ("init", "variance"), [("he", 2), ("lecun", 1), ("orthogonal", 1), ("torch", 1 / 3)]
)
def test_mlp_initialisations(init, variance):
    weight = initial({"name": "mlp", "init": init}, inputs=500)["weight"]
    assert 500 * weight.var().item() == approx(variance, rel=0.02)


@pytest.mark.parametrize("kernels", ["auto", "reference"])
def test_slstm_equals_its_papers_equations_without_the_stabiliser(kernels):
    network, parameters = network_of({"name": "slstm", "hidden": 6, "heads": 2}, 3, 2)
    generator = torch.Generator().manual_seed(0)
    parameters = (
        parameters + torch.randn(parameters.shape, generator=generator) / 2
    ).requires_grad_()
    inputs = torch.randn(1, 20, 4, 3, generator=generator, dtype=torch.float64)
    w, r, b, readout, offset = (it[0] for it in network.layout.unpack(parameters).values())
    r = torch.cat([torch.block_diag(*gate) for gate in r.view(4, 2, 3, 3)])
    h = c = n = inputs.new_zeros(4, 6)
    for x in inputs[0]:
        i, f, z, o = (x @ w.T + h @ r.T + b).chunk(4, 1)
        c, n = f.sigmoid() * c + i.exp() * z.tanh(), f.sigmoid() * n + i.exp()
        h = o.sigmoid() * c / n
    actual = outputs_of(network, parameters.float(), inputs.float(), kernels, keep=1)[0, 0]
    results = [
        (it, *torch.autograd.grad(it.sum(), parameters)) for it in (actual, h @ readout.T + offset)
    ]
    for ours, truth in zip(*results, strict=True):
        assert_near(ours, truth, 1e-5)
    # Without its stabiliser, exp(i) would overflow or vanish here.
    assert outputs_of(network, parameters.float(), 1e3 * inputs.float(), kernels).isfinite().all()
