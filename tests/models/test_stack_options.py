"""The options that every architecture takes: size, initial scale, dropout and batch statistics."""

import numpy as np
import pytest
import torch

import explorer
from explorer.catalog import LAYER_KINDS
from explorer.kernels import Kernels
from explorer.training.pack import Pack
from tests.support.building import (
    SPACE,
    network_of,
    outputs_of,
    space_of,
    train,
    trials_of,
    weights_of,
)

every_name = pytest.mark.parametrize("name", LAYER_KINDS)


def pack_of(**changes):
    return Pack(
        trials_of(space_of(**changes)), {}, Kernels(torch.device("cpu")), torch.device("cpu")
    )


@pytest.mark.slow
@every_name
def test_parameters_picks_the_nearest_width(name):
    def size(**options):
        return network_of({"name": name} | options, 10, 8)[0].layout.size

    record = train(
        task="copy", architecture={"name": name, "parameters": 20_000}, training={"steps": 1}
    )
    assert record.parameters == size(hidden=record.hidden) == pytest.approx(20_000, rel=0.1)
    for neighbour in (record.hidden - 2, record.hidden + 2):
        assert abs(size(hidden=neighbour) - 20_000) > abs(record.parameters - 20_000)


def test_a_size_that_cannot_be_met_is_refused_before_anything_is_written(tmp_path):
    space = SPACE | {"architecture": {"name": "mamba", "parameters": 10}}
    with pytest.raises(explorer.InputError, match="cannot have about 10 parameters"):
        explorer.sweep(space, store=tmp_path / "store", report=False)
    assert not list(tmp_path.iterdir())


@every_name
def test_init_scale_multiplies_weights_and_zero_gives_no_output(name):
    plain, tripled, zero = (
        network_of({"name": name, "hidden": 4, "init_scale": scale}, 3, 2) for scale in (1, 3, 0)
    )
    same, scaled = plain[1] == tripled[1], 3 * plain[1] == tripled[1]
    assert (same | scaled).all() and not same.all()
    assert not outputs_of(*zero, torch.ones(1, 5, 2, 3).double()).any()
    record = train(architecture={"name": name, "hidden": 4, "init_scale": 0}, training={"steps": 3})
    assert not record.diverged_step.any()


def test_noise_lets_a_network_leave_zero():
    record = train(
        task="static",
        architecture={"name": "mlp", "init_scale": 0},
        optimizer={"name": "sgd", "noise": [0, 0.01]},
        lr=0.3,
        training={"steps": 600},
    )
    assert (
        record.final_loss[0] > 0.97 * record.baseline[0] and record.final_loss[1] < record.target[1]
    )


@every_name
def test_dropout_changes_training_and_not_evaluation(name):
    plain, dropped = (
        train(architecture={"name": name, "hidden": 8, "dropout": rate}, training={"steps": 1})
        for rate in (0, 0.5)
    )
    assert plain.loss[0] == pytest.approx(dropped.loss[0], rel=1e-5)
    assert plain.train_loss != pytest.approx(dropped.train_loss, rel=1e-5)


def draws(name, **changes):
    """(step, seed, value) for 32 steps of two seeds."""
    feed = pack_of(seeds=2, **changes).feed
    return torch.stack([batch[name].flatten(1) for index in (0, 1) for batch in feed.block(index)])


def assert_independent(values):
    """Between steps and between seeds: no correlation is beyond five standard errors."""
    rows = values.flatten(0, 1)
    assert (torch.corrcoef(rows) - torch.eye(len(rows))).abs().max() < 5 / rows.shape[1] ** 0.5


def test_noise_is_standard_normal_and_independent_between_seeds_and_steps():
    noise = draws("noise", architecture="lstm", optimizer={"name": "sgd", "noise": 1})
    assert (noise.mean().item(), noise.var().item()) == pytest.approx((0, 1), abs=0.01)
    assert_independent(noise)


def test_a_step_moves_by_noise_of_the_stated_variance():
    setting = {"architecture": "lstm", "lr": 1.0, "training": {"schedule": "constant"}}
    pack = pack_of(optimizer={"name": "sgd", "noise": 0.3, "clip": 1e-9}, **setting)
    for number, batch in enumerate(pack.feed.block(0)[:10], 1):
        before = pack.learner.parameters.clone()
        pack.step(batch)
        assert (pack.learner.parameters - before).var().item() == pytest.approx(
            0.3 / number**0.55, rel=0.1
        )


@pytest.mark.parametrize(("mask", "rate"), [("layer1.state", 0.25), ("layer1.recurrent", 0.5)])
def test_masks_drop_their_share_and_keep_the_mean(mask, rate):
    gru = {"name": "gru", "hidden": 128, "dropout": 0.25, "recurrent_dropout": 0.5}
    masks = draws(mask, architecture=gru)
    assert ((masks == 0).float().mean().item(), masks.mean().item()) == pytest.approx(
        (rate, 1), abs=0.01
    )
    assert_independent(masks)
    assert pack_of(architecture={"name": "gru", "dropout": rate}).network.dropouts[mask] == (
        32,
        rate,
    )


def test_batch_norm_is_evaluated_with_training_statistics():
    """Held-out sequences must not see each other, so how they are batched cannot matter."""
    lstm = {"name": "lstm", "norm": "batch", "block_norm": "batch"}
    losses = [
        pack_of(architecture=lstm, training={"batch_size": size}).evaluate()[0, 0]
        for size in (2, 64)
    ]
    np.testing.assert_allclose(*losses, rtol=1e-5)


def test_normalised_rows_keep_unit_length_and_constants_stay_frozen():
    pack = pack_of(architecture="normalized_lstm", optimizer="adam", lr=0.1)
    before, frozen = pack.learner.parameters.clone(), pack.learner.frozen.clone()
    for batch in pack.feed.block(0):
        pack.step(batch)
    weights, start = (
        pack.network.layout.unpack(rows) for rows in (pack.learner.parameters, before)
    )
    torch.testing.assert_close(weights["layer1.weight_hh"].norm(dim=-1), torch.ones(1, 128))
    assert torch.equal(frozen, pack.learner.frozen)
    assert not any(
        torch.equal(weights[f"layer1.gamma_{x}"], start[f"layer1.gamma_{x}"]) for x in "xhc"
    )


def test_a_block_is_the_published_one():
    options = {"name": "lru", "hidden": 4, "residual": True, "glu": True, "block_norm": "layer"}
    network, parameters = network_of(options, 3, 2)
    w, trace, nn = (
        {k: v[0] for k, v in weights_of(network, parameters).items()},
        {},
        torch.nn.functional,
    )
    inputs = torch.randn(1, 5, 2, 3, generator=torch.Generator().manual_seed(0)).double()
    outputs = outputs_of(network, parameters, inputs, trace=trace)
    x = nn.linear(inputs, w["encoder.weight"], w["encoder.bias"])
    recurrent = nn.linear(trace["layer1.state"], w["layer1.C"])
    gated = nn.glu(
        nn.linear(
            nn.layer_norm(nn.gelu(recurrent), [4]), w["layer1.glu.weight"], w["layer1.glu.bias"]
        )
    )
    expected = nn.linear(nn.layer_norm(x + gated, [4]), w["readout.weight"], w["readout.bias"])
    torch.testing.assert_close(outputs, expected)


def test_more_heads_than_any_width_has_are_refused(tmp_path):
    space = SPACE | {"architecture": {"name": "deltanet", "heads": 20_000, "parameters": 1000}}
    with pytest.raises(explorer.InputError, match="Lower heads"):
        explorer.sweep(space, store=tmp_path / "store", report=False)
