"""Each optimizer against torch.optim, with different settings side by side in one pack."""

import numpy as np
import pytest
import torch

from explorer import catalog
from explorer.models.parameters import Layout, Parameter
from explorer.optim import lr_factors
from tests.support.building import curve_of, space_of, train

CASES = [
    (torch.optim.SGD, {"name": "sgd", "momentum": [0, 0.9]}),
    (torch.optim.Adam, {"name": "adam", "betas": [[0.9, 0.999], [0.5, 0.9]], "eps": [1e-8, 1e-2]}),
    (torch.optim.AdamW, {"name": "adamw", "betas": [[0.9, 0.999], [0, 0.9]]}),
    (torch.optim.RMSprop, {"name": "rmsprop", "alpha": [0.9, 0.99], "momentum": [0, 0.5]}),
]
SHARED = set(catalog.Optimizer.model_fields) - {"weight_decay"}


def optimizer_of(options, weights, shapes=None, recurrent=()):
    """An optimizer with one trial for each of the option's settings, all at these weights."""
    curves = space_of(optimizer=options).curves()
    settings = [curve.resolved().optimizer for curve in curves]
    parameters = torch.as_tensor(weights, dtype=torch.float64).flatten().repeat(len(settings), 1)
    shapes = shapes or {"w": (parameters.shape[1],)}
    layout = Layout({n: Parameter(it, is_recurrent=n in recurrent) for n, it in shapes.items()})
    return settings[0].implementation()(settings, parameters, layout), parameters


def step(optimizer, parameters, gradient, lr, number=1, noise=None):
    gradient = torch.as_tensor(gradient, dtype=torch.float64).flatten().expand_as(parameters)
    lr, number = torch.full_like(parameters[:, :1], lr), torch.tensor(float(number)).double()
    parameters -= optimizer.update(
        gradient, gradient.norm(dim=1, keepdim=True), parameters, lr, number, noise
    )
    return parameters


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 2e-4)])
@pytest.mark.parametrize(
    ("theirs", "options"), CASES, ids=lambda case: getattr(case, "__name__", "")
)
def test_matches_torch_optim_over_many_steps(theirs, options, dtype, tolerance):
    shared = {"clip": [None, 0.7], "weight_decay": [0, 0.1], "decay_recurrent": True}
    settings = [curve.optimizer for curve in space_of(optimizer=options | shared).curves()]
    generator = torch.Generator().manual_seed(0)
    ours = torch.randn(len(settings), 12, generator=generator, dtype=dtype)
    lrs = torch.logspace(-3, -2, len(settings), dtype=dtype)[:, None]
    optimizer = settings[0].implementation()(settings, ours, Layout({"w": Parameter((12,))}))
    peers = []
    for row, setting, lr in zip(ours, settings, lrs, strict=True):
        weights = row.clone()
        arguments = setting.model_dump(exclude=SHARED)
        peers.append((weights, theirs([weights], lr.item(), **arguments), setting.clip))

    for number in range(1, 301):
        centre = torch.randn(12, generator=generator, dtype=dtype)
        gradient = ours - centre
        norm = gradient.norm(dim=1, keepdim=True)
        ours -= optimizer.update(gradient, norm, ours, lrs, torch.tensor(float(number)).double())
        for weights, peer, clip in peers:
            weights.grad = weights - centre
            if clip:
                torch.nn.utils.clip_grad_norm_(weights, clip)
            peer.step()
    expected = torch.stack([weights for weights, _, _ in peers])
    torch.testing.assert_close(ours, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("schedule", ["cosine", "linear", "constant"])
def test_schedules_match_torchs(schedule):
    schedulers = torch.optim.lr_scheduler
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    after = {
        "cosine": lambda: schedulers.CosineAnnealingLR(optimizer, 40),
        "linear": lambda: schedulers.LinearLR(optimizer, 1, 0, 40),
        "constant": lambda: schedulers.ConstantLR(optimizer, 1),
    }[schedule]
    scheduler = schedulers.SequentialLR(
        optimizer, [schedulers.LinearLR(optimizer, 0.1, 1, 9), after()], [10]
    )
    expected = []
    for _ in range(50):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    training = curve_of(training={"steps": 50, "warmup": 10, "schedule": schedule}).training
    np.testing.assert_allclose(lr_factors(training), expected, atol=1e-12)


@pytest.mark.parametrize("name", catalog.CATALOG["optimizer"])
def test_every_optimizer_learns_and_keeps_trials_apart(name):
    setting = {
        "architecture": {"name": "lru", "hidden": 8},
        "memory": 2,
        "training": {"steps": 100},
    }
    packed = train(optimizer=name, lr=[0.03, 0.1, 1e30], seeds=2, **setting)
    assert np.nanmin(packed.final_loss) < 0.5
    short = setting | {"training": {"steps": 10}}
    together, alone = (train(optimizer=name, lr=lrs, **short) for lrs in ([1e-3, 1e30], [1e-3]))
    np.testing.assert_allclose(together.train_loss[:, :1], alone.train_loss, rtol=1e-5)


@pytest.mark.parametrize(
    ("weights", "gradient", "fromage", "lars"),
    [
        ((3, 4), (1, 0), (2.487593, 3.980149), (2.5, 4)),
        ((3, 4), (1e-30, 0), (2.487593, 3.980149), (2.5, 4)),
        ((3, 4), (-4, 3), (3.383126, 3.681638), (3.4, 3.7)),
        ((3, 4), (0, 0), (2.985112, 3.980149), (3, 4)),
        ((0, 0), (1, 0), (-0.099504, 0), (-0.1, 0)),
    ],
)
def test_fromage_and_lars_checked_values(weights, gradient, fromage, lars):
    for name, expected in (("fromage", fromage), ("lars", lars)):
        # A second, far larger tensor must not disturb the first.
        optimizer, parameters = optimizer_of(name, [*weights, 1e3], {"w": (2,), "other": (1,)})
        moved = step(optimizer, parameters, [*gradient, 7], 0.1)
        assert moved[0, :2].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "growth"), [("fromage", 1), ("lars", 1.648680)])
def test_fromage_keeps_the_norm_where_lars_grows_it(name, growth):
    optimizer, parameters = optimizer_of(name, [3, 4])
    for _ in range(10_000):
        step(optimizer, parameters, parameters.flip(1) * torch.tensor([-1, 1]), 0.01)
    assert parameters.norm().item() == pytest.approx(5 * growth, rel=1e-6)


def test_fromages_bound():
    optimizer, parameters = optimizer_of(
        {"name": "fromage", "bound": [None, 1.5]}, [3, 4, 0], {"w": (2,), "zero": (1,)}
    )
    for _ in range(20):
        step(optimizer, parameters, [-3, -4, 1], 0.1)
    assert parameters[:, :2].norm(dim=1).tolist() == pytest.approx(
        [5 * (1.1 / 1.01**0.5) ** 20, 7.5]
    )
    assert parameters[0, 2] < 0 == parameters[1, 2]


def test_lion():
    optimizer, parameters = optimizer_of({"name": "lion", "weight_decay": 0.5}, [1, 1])
    assert step(optimizer, parameters, [100, -1], 0.1)[0].tolist() == pytest.approx([0.85, 1.05])
    # The momentum is now (1, −0.01): 0.9 of it outweighs 0.1 of the gradient in the first only.
    assert step(optimizer, parameters, [-8, 0.1], 0.1)[0].tolist() == pytest.approx(
        [0.7075, 0.8975]
    )


@pytest.mark.parametrize("shape", [(6, 10), (12, 4)])
@pytest.mark.parametrize(("matched", "theirs"), [(True, "match_rms_adamw"), (False, "original")])
def test_muon_matches_torchs_on_matrices_and_adamw_on_the_rest(shape, matched, theirs):
    generator = torch.Generator().manual_seed(0)
    matrix, vector = (torch.randn(size, generator=generator) for size in (shape, 3))
    options = {"name": "muon", "weight_decay": 0.1, "match_adam": matched}
    optimizer, ours = optimizer_of(
        options, torch.cat([matrix.flatten(), vector]), {"m": shape, "v": (3,)}
    )
    start = matrix.clone()
    peers = (
        torch.optim.Muon([matrix], 0.02, 0.1, adjust_lr_fn=theirs),
        torch.optim.AdamW([vector], 0.02, weight_decay=0.1),
    )
    for number in range(1, 51):
        matrix.grad, vector.grad = (torch.randn(size, generator=generator) for size in (shape, 3))
        step(optimizer, ours, torch.cat([matrix.grad.flatten(), vector.grad]), 0.02, number)
        for peer in peers:
            peer.step()
    torch.testing.assert_close(ours[0, -3:].float(), vector)
    # Torch orthogonalises in bfloat16, which holds under three digits.
    assert (ours[0, :-3] - matrix.flatten()).norm() < 0.02 * (matrix - start).norm()


@pytest.mark.parametrize(
    ("noise", "deviations"),
    [(0.01, (0.1, 0.053088, 0.028184, 0.014962)), (0.3, (0.547723, 0.290777, 0.154369, 0.081952))],
)
def test_noise_anneals_and_is_added_after_clipping(noise, deviations):
    for number, deviation in zip((1, 10, 100, 1000), deviations, strict=True):
        optimizer, parameters = optimizer_of({"name": "sgd", "noise": noise, "clip": 1e-3}, [0])
        moved = step(optimizer, parameters, [50], 1, number, torch.ones_like(parameters))
        assert -moved.item() == pytest.approx(1e-3 + deviation, abs=1e-6)


def test_adams_moments_see_the_noise():
    optimizer, parameters = optimizer_of({"name": "adam", "noise": 100}, [0])
    assert step(
        optimizer, parameters, [1], 0.1, 1, -torch.ones_like(parameters)
    ).item() == pytest.approx(0.1)


def test_recurrent_parameters_have_their_own_lr_and_decay():
    options = {
        "name": "sgd",
        "weight_decay": 1,
        "recurrent_lr_factor": [1, 0.5],
        "decay_recurrent": [True, False],
    }
    optimizer, parameters = optimizer_of(options, [1, 1], {"r": (1,), "w": (1,)}, ["r"])
    expected = [[0.8, 0.8], [0.9, 0.8], [0.9, 0.8], [0.95, 0.8]]
    np.testing.assert_allclose(step(optimizer, parameters, [1, 1], 0.1), expected)
    decays = [
        curve_of(architecture=name).resolved().optimizer.decay_recurrent for name in ("lstm", "lru")
    ]
    assert decays == [True, False]
