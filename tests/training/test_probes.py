"""The probes against closed forms and published figures."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx

from explorer.catalog import LAYER_KINDS, PROBES, Architecture
from explorer.kernels import Kernels
from explorer.models import Network
from explorer.models.layer import Layer
from explorer.models.parameters import vector
from explorer.models.stacking import Block
from explorer.space import ProbeRequest
from explorer.tasks.objectives import SquaredError
from explorer.training import train_pack
from explorer.training.pack import Pack
from explorer.training.probes import run_probe
from explorer.training.probes.interface import ProbeInput
from tests.support.building import network_of, space_of, trials_of

EVERY_PROBE = ProbeRequest(tuple((name, stage) for name in PROBES for stage in ("start", "end")))


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def keyed(readings):
    return {
        tuple(key for key in (r.quantity, r.part, r.position) if key is not None): np.asarray(
            r.values
        )
        for r in readings
    }


def measured(probe, network, parameters, inputs, targets=None, seeds=(0,)):
    targets = 0 * inputs[..., :1] if targets is None else targets
    subject = ProbeInput(network, parameters, inputs, targets, SquaredError(0.5), seeds)
    return keyed(PROBES[probe]().implementation()(subject))


def one_unit(name, decay):
    """A diagonal layer with one state, whose input weight is 1."""
    network, parameters = network_of({"name": name, "hidden": 1, "normalize": name == "lru"}, 1, 1)
    values = {
        "decay_re": decay.real,
        "decay_im": decay.imag,
        "log_rate": math.log(-math.log(abs(decay))),
        "log_angle": 0.0,
        "gamma": math.log(1 - abs(decay) ** 2) / 2,
        "B": [[1.0], [0.0]],
        "C": [[1.0, 0.0]],
        "D": 0.0,
    }
    for key, weight in network.layout.unpack(parameters).items():
        weight[:] = torch.tensor(values[key.removeprefix("layer1.")], dtype=torch.float64)
    return network, parameters


def correlated(correlation, length):
    """A batch whose mean products are exactly ρ^|lag|: the columns of that matrix's root."""
    lags = torch.arange(length)[:, None] - torch.arange(length)
    root = (correlation ** lags.clamp(min=0).double()).tril()
    root[:, 1:] *= math.sqrt(1 - correlation**2)
    return (root * length**0.5)[None, ..., None]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decay", "correlation", "state", "sensitivity"),
    [
        (0.5, 0, 1.333333, 2.962963),
        (0.9, 0, 5.263158, 263.886864),
        (0.99, 0, 50.251256, 251262.626102),
        (0.9, 0.5, 13.875598, 778.117428),
        (0.9, 0.9, 50.138504, 3756.953983),
        (0.99, 0.9, 871.790143, 4737807.221287),
        (0.9, 1, 100, 10000),
        (-0.9, 0.9, 0.552486, 14.003036),
        (0.9 * np.exp(1j * np.pi / 4), 0, 5.263158, 263.886864),
        (0.9 * np.exp(1j * np.pi / 4), 0.9, 3.544939, 100.456308),
    ],
)
def test_second_moments_of_one_unit(decay, correlation, state, sensitivity):
    inputs = correlated(correlation, 1200 if abs(decay) > 0.95 else 300)
    found = measured("moments", *one_unit("complex_diagonal", complex(decay)), inputs)
    assert found["state", "layer1"] == approx([state], rel=1e-4)
    assert found["state_sensitivity", "layer1.decay_re"] == approx([sensitivity], rel=2e-4)


def test_the_lru_bounds_its_sensitivity_to_the_modulus_but_not_to_the_angle():
    found = measured("moments", *one_unit("lru", 0.9 + 0j), correlated(0, 300))
    assert found["state", "layer1"] == approx([1])
    assert found["state_sensitivity", "layer1.log_rate"] == approx([0.450829], rel=1e-5)
    assert found["state_sensitivity", "layer1.log_angle"] == approx([40.612188], rel=1e-5)


class Leaky(Layer):
    """h_t = λ·h_{t−1} + x_t, with λ as its only weight; if normalised, x is scaled by √(1−λ²)."""

    state_width = activations = 1

    def __init__(self, normalised=False):
        self.parameters, self.normalised = {"decay": vector(1)}, normalised

    def initialize(self, rng):
        raise NotImplementedError

    def __call__(self, weights, inputs, call):
        decay = weights["decay"][:, None, None].expand_as(inputs)
        drive = inputs * (1 - decay**2).sqrt() if self.normalised else inputs
        return call.read(call.kernels.scan(decay, drive))


def student_of(teacher, student, normalised):
    """An impulse of size √T makes the mean over steps the stationary loss under white noise."""
    network = Network(Architecture(), [Block("unit", {"unit": Leaky(normalised)})])
    impulse = (torch.eye(3000 if teacher > 0.95 else 300, 1).double())[None, ..., None]
    impulse = impulse * impulse.shape[1] ** 0.5
    subject = ProbeInput(
        network,
        torch.tensor([[student]], dtype=torch.float64),
        impulse,
        impulse,
        SquaredError(0.5),
        [0],
    )
    return replace(
        subject, targets=subject.run(torch.tensor([[teacher]], dtype=torch.float64), impulse)[0]
    )


@pytest.mark.parametrize(("normalised", "curvature"), [(False, 263.887), (True, 27.7008)])
def test_sharpness_of_the_one_unit_student(normalised, curvature):
    found = keyed(PROBES["sharpness"]().implementation()(student_of(0.9, 0.9, normalised)))
    assert found["sharpness",] == approx([curvature], rel=1e-5)
    assert found["predicted_edge",] == approx([2 / curvature], rel=1e-5)


@pytest.mark.parametrize(
    ("student", "teacher", "losses"),
    [
        (0.8, 0.9, (0.449039, 0.065950)),
        (0.98, 0.99, (4.194844, 0.057985)),
        (0, 0.99, (24.625628, 0.858933)),
    ],
)
def test_the_one_unit_loss(student, teacher, losses):
    subjects = (student_of(teacher, student, normalised) for normalised in (False, True))
    assert [s.loss(s.run(s.parameters, s.inputs)[0]).item() for s in subjects] == approx(
        losses, abs=1e-6
    )


@pytest.mark.parametrize("name", ["gru", "lru", "mamba"])
def test_sharpness_and_gradient_moments_match_the_full_derivatives(name):
    options = {"name": name, "hidden": 2} | ({"states": 2} if name == "mamba" else {})
    network, parameters = network_of(options, 1, 1)
    inputs, targets = normal(1, 8, 4, 1), normal(1, 8, 4, 1, seed=1)
    subject = ProbeInput(network, parameters, inputs, targets, SquaredError(0.5), [0])

    def loss(row):
        return subject.loss(subject.run(row[None], inputs)[0])

    top = torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss, parameters[0]))[-1].item()
    assert measured("sharpness", network, parameters, inputs, targets)["sharpness",] == approx(
        [top], rel=1e-4
    )
    moments = measured("moments", network, parameters, inputs, targets)
    for key, gradient in network.layout.unpack(
        torch.autograd.functional.jacobian(loss, parameters[0])[None]
    ).items():
        assert moments["gradient", key] == approx([gradient.square().mean().item()])


class Standardizing(Layer):
    """The published networks end in a norm, where a perceptron's readout has none."""

    activations = 0

    def __init__(self, kind):
        self.parameters, self.kind = {}, kind

    def initialize(self, rng):
        raise NotImplementedError

    def __call__(self, weights, inputs, call):
        return inputs if self.kind == "none" else call.normalize(self.kind, inputs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "norm", "low", "high"),
    [
        ("relu", "none", 0.68, 2.7),
        ("relu", "layer", 0.28, 1.3),
        ("relu", "batch", 5470, 9060),
        ("tanh", "none", 1.18, 1.33),
        ("tanh", "layer", 67, 83),
        ("tanh", "batch", 82, 107),
        ("selu", "none", 6.6, 7.4),
    ],
)
def test_gsc_of_fifty_layer_perceptrons(activation, norm, low, high):
    """The geometric mean over six seeds is within 10% of the range that six other seeds gave."""
    options = {
        "activation": activation,
        "norm": norm,
        "init": "he" if activation == "relu" else "lecun",
    }
    values = []
    for seed in range(6):
        network, parameters = network_of(
            {"name": "mlp", "layers": 49, "hidden": 100, "bias": False} | options, 100, 100, [seed]
        )
        network = Network(
            network.options, [*network.blocks, Block("end", {"end": Standardizing(norm)})]
        )
        inputs = 10 * torch.nn.functional.normalize(normal(1, 1, 1000, 100, seed=seed), dim=-1)
        values.append(
            measured("gsc", network, parameters, inputs, seeds=[seed])["gsc_depth", "layer1", 51]
        )
    assert 0.9 * low < np.exp(np.log(values).mean()) < 1.1 * high


def test_gsc_ignores_a_rescaling_that_the_next_layer_undoes_and_the_outputs_scale():
    network, parameters = network_of({"name": "mlp", "layers": 4, "bias": False}, 5, 3)
    before = measured("gsc", network, parameters, normal(1, 1, 50, 5))
    for name, factor in (("layer2", 1000), ("layer3", 1e-3), ("readout", 7)):
        network.layout.unpack(parameters)[f"{name}.weight"].mul_(factor)
    after = measured("gsc", network, parameters, normal(1, 1, 50, 5))
    assert len(before) == 6 and all(after[key] == approx(before[key]) for key in before)


def test_gsc_of_a_linear_unit_fades_with_lag_and_is_one_overall():
    found = measured("gsc", *one_unit("complex_diagonal", 0.9 + 0j), correlated(0, 200))
    for lag in (0, 1, 8, 64, 199):
        assert found["gsc_time", lag] == approx([0.9**lag * math.sqrt(1 - 0.81)])
    assert found["gsc_depth", "layer1", 1] == approx([1])


@pytest.mark.parametrize(("layers", "r"), [(1, 0.5), (12, 0.1), (30, 1.0)])
def test_effective_depth_of_x_plus_rx_has_binomial_weights(layers, r):
    options = {
        "name": "mlp",
        "layers": layers,
        "hidden": 4,
        "residual": True,
        "activation": "linear",
    }
    network, parameters = network_of(options, 2, 1)
    for index in range(layers):
        network.layout.unpack(parameters)[f"layer{index + 1}.weight"][:] = r * torch.eye(4).double()
    found = measured("effective_depth", network, parameters, normal(1, 1, 5, 2))
    shares = [math.comb(layers, m) * r**m / (1 + r) ** layers for m in range(layers + 1)]
    assert [found["order_share", m].item() for m in range(layers + 1)] == approx(shares)
    assert found["effective_depth",] == [max(m for m, share in enumerate(shares) if share >= 0.01)]


def pack_of(**changes):
    return Pack(
        trials_of(space_of(**changes)), {}, Kernels(torch.device("cpu")), torch.device("cpu")
    )


@pytest.mark.parametrize(("matrices", "trust"), [(16, 0.172579), (50, 0.644632)])
def test_equal_relative_steps_compound_into_deep_relative_trust(matrices, trust):
    mlp = {"name": "mlp", "layers": matrices - 1, "activation": "tanh"}
    pack = pack_of(task="static", architecture=mlp, optimizer="lars", lr=0.01)
    found = keyed(run_probe(pack, PROBES["updates"], 0))
    assert found["relative_update", "layer3.weight"] == approx([0.01], rel=1e-5)
    assert found["trust",] == approx([trust], rel=1e-5)


def test_adams_effective_lr():
    pack = pack_of(optimizer={"name": "adam", "recurrent_lr_factor": 0.5}, lr=0.01)
    assert keyed(run_probe(pack, PROBES["updates"], 0))["effective_lr", "layer1.B"] == approx(
        [0.01]
    )
    late = keyed(run_probe(pack, PROBES["updates"], 100_000))  # with moments that are still zero
    assert late["effective_lr", "layer1.B"] == approx([0.0316228], rel=1e-5)
    assert late["effective_lr", "layer1.log_rate"] == approx([0.0158114], rel=1e-5)


def trained(request, **changes):
    setting = {
        "task": {"name": "copy", "items": 2},
        "memory": 2,
        "optimizer": "adam",
        "training": {"steps": 5},
    }
    return train_pack(
        [
            replace(trial, probe_request=request)
            for trial in trials_of(space_of(**setting | changes))
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYER_KINDS)
def test_probes_run_on_every_architecture_and_change_no_trial(name):
    architecture = {"name": name, "hidden": 4, "residual": True, "dropout": 0.1}
    setting = {"architecture": architecture, "lr": [1e-3, 1e-2], "seeds": 2}
    plain, probed = (trained(request, **setting) for request in (ProbeRequest(), EVERY_PROBE))
    assert not probed.notes
    assert np.array_equal(plain.train_loss, probed.train_loss)
    assert np.array_equal(plain.final_loss, probed.final_loss)
    alone = trained(EVERY_PROBE, architecture=architecture, lr=1e-2, seeds=[1])
    assert len(probed.readings) == 2 * len(PROBES)
    for key, readings in probed.readings.items():
        packed, single = (
            np.array([r.values[-1] for r in side]) for side in (readings, alone.readings[key])
        )
        assert np.isfinite(packed).mean() > 0.5
        np.testing.assert_allclose(packed, single, rtol=1e-3, atol=1e-12)


def test_probes_at_the_start_need_no_training(monkeypatch):
    monkeypatch.delattr(Pack, "step")
    record = trained(ProbeRequest((("sharpness", "start"),), stored=True))
    assert record.readings["sharpness", 0][0].values[0] > 0


def test_a_probe_that_fails_costs_no_trial(monkeypatch):
    monkeypatch.setattr("explorer.training.probes.sharpness.measure", lambda subject: 1 / 0)
    record = trained(ProbeRequest((("sharpness", "end"), ("gsc", "end"))))
    assert np.isfinite(record.final_loss).all() and list(record.readings) == [("gsc", 5)]
    assert "sharpness failed" in record.notes[0]
