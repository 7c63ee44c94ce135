"""Schedule-Free, SOAP, the wsd schedule and the lr factors, against other implementations."""

import numpy as np
import pytest
import schedulefree
import torch
from pytest import approx
from torch import nn

from explorer import InputError
from explorer.kernels import Kernels
from explorer.optim import lr_factors
from explorer.training.pack import Pack
from tests.optim.test_optimizers import optimizer_of, step
from tests.support.building import curve_of, space_of, train, trials_of
from tests.support.sweeps import sweep_locally


def test_schedule_free_reaches_the_published_values():
    optimizer, y = optimizer_of("schedule_free", [1, -2])
    for number in range(1, 11):
        step(optimizer, y, y * torch.tensor([1, 10]), 0.1, number)
    assert y[0].tolist() == approx([0.472959, -1.436691], abs=1e-6)
    assert optimizer.averaged(y)[0].tolist() == approx([0.508255, -1.477235], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gru", {"cell": nn.GRUCell}], ids=["packed", "alone"])
@pytest.mark.parametrize("decay", [0, 0.1])
def test_schedule_free_trains_and_evaluates_as_its_authors_class(architecture, decay):
    """Theirs warms itself up under a constant schedule, and ours ignores the cosine's decay."""
    setting = {"architecture": architecture, "lr": [0.02], "kernels": "reference"}
    options, brief = (
        {"weight_decay": decay, "betas": [[0.8, 0.99]]},
        {"steps": 50, "eval_every": 10},
    )
    ours = train(
        optimizer={"name": "schedule_free", **options}, training=brief | {"warmup": 8}, **setting
    )
    theirs = train(
        optimizer={"name": schedulefree.AdamWScheduleFree, "warmup_steps": 8, **options},
        training=brief | {"schedule": "constant"},
        **setting,
    )
    np.testing.assert_allclose(ours.train_loss, theirs.train_loss, rtol=1e-3)
    np.testing.assert_allclose(list(ours.loss.values()), list(theirs.loss.values()), rtol=1e-3)


def test_schedule_free_follows_a_decaying_lr_if_asked():
    optimizer, ours = optimizer_of({"name": "schedule_free", "decay_lr": True}, [1, -2])
    weights = ours[0].clone()
    theirs = schedulefree.AdamWScheduleFree([weights], foreach=False)
    theirs.train()
    for number, lr in enumerate(np.linspace(0.1, 0.01, 50), 1):
        step(optimizer, ours, ours**3, lr, number)
        weights.grad, theirs.param_groups[0]["lr"] = weights**3, lr
        theirs.step()
    theirs.eval()
    torch.testing.assert_close(optimizer.averaged(ours)[0], weights)


@pytest.mark.parametrize("frequency", [3, 10])
def test_soap_follows_pytorch_optimizer_for_fifty_steps(frequency):
    """The gradients have full rank along every axis, so that the first bases are unique."""
    import pytorch_optimizer  # which takes seconds

    shapes, rng = {"square": (6, 6), "bias": (5,), "stack": (3, 4, 4)}, np.random.default_rng(0)
    options = {"betas": [[0.95, 0.95], [0.8, 0.99]], "weight_decay": [0, 0.1]}
    entry = {"name": "soap", "frequency": frequency, **options}
    optimizer, ours = optimizer_of(entry, rng.normal(size=89), shapes)
    peers = []
    for curve in space_of(optimizer=entry).curves():
        weights = [it[0].float() for it in optimizer.layout.unpack(ours).values()]
        chosen = curve.optimizer.model_dump(include=set(options))
        peer = pytorch_optimizer.SOAP(weights, 0.01, precondition_frequency=frequency, **chosen)
        peers.append((weights, peer))
    for number in range(1, 51):
        gradient = torch.from_numpy(rng.normal(size=(1, 89)) * np.geomspace(0.2, 5, 89))
        step(optimizer, ours, gradient, 0.01, number)
        for weights, peer in peers:
            for tensor, part in zip(
                weights, optimizer.layout.unpack(gradient).values(), strict=True
            ):
                tensor.grad = part[0].float()
            peer.step()
    expected = torch.stack([torch.cat([it.flatten() for it in weights]) for weights, _ in peers])
    torch.testing.assert_close(ours.float(), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["soap", "schedule_free"])
def test_a_trial_is_the_same_whatever_its_neighbours_do(name):
    setting = {"architecture": {"name": "linear_rnn", "hidden": 8}, "optimizer": name}
    calm, wild = (
        train(lr=[1e-3, *others], training={"steps": 16}, **setting)
        for others in ([2e-3, 3e-3], [1e4, 1e20])
    )
    assert wild.diverged_step[2] and not wild.diverged_step[0]
    np.testing.assert_array_equal(calm.train_loss[:, 0], wild.train_loss[:, 0])


@pytest.mark.parametrize(("shape", "theirs"), [("sqrt", "1-sqrt"), ("linear", "linear")])
def test_wsd_matches_pytorch_optimizers(shape, theirs):
    import pytorch_optimizer  # which takes seconds

    options = {"steps": 50, "warmup": 10, "schedule": "wsd", "cooldown": 0.3}
    ours = lr_factors(curve_of(training=options | {"cooldown_shape": shape}).training)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = pytorch_optimizer.get_wsd_schedule(optimizer, 10, 25, 15, cooldown_type=theirs)
    # Their warm-up starts from zero, a step before ours.
    expected = [scheduler.lr_lambdas[0](step + (step < 10)) for step in range(50)]
    np.testing.assert_allclose(ours, expected)


ROLES = {
    "encoder.weight": "input",
    "encoder.bias": "vector",
    "layer1.weight_hh": "hidden",
    "layer1.cell.weight_hh": "hidden",
    "readout.weight": "readout",
}


@pytest.mark.parametrize("optimizer", ["sgd", "torch.optim:SGD"])
@pytest.mark.parametrize("architecture", [{"name": "gru"}, {"cell": nn.GRUCell}], ids=str)
def test_each_factor_moves_the_tensors_of_its_role(architecture, optimizer):
    factors = {"input": 2, "hidden": 3, "readout": 5, "vector": 0}

    def first_step(**options):
        entries = {"architecture": architecture | {"residual": True}}
        space = space_of(optimizer={"name": optimizer, **options}, lr=[0.1, 0.2], **entries)
        pack = Pack(trials_of(space), space.files, Kernels(), torch.device("cpu"))
        before = pack.learner.parameters.clone()
        pack.step(pack.feed.block(0)[0])
        return pack.network.layout.unpack(pack.learner.parameters - before)

    plain = first_step()
    scaled = first_step(
        recurrent_lr_factor=7, **{f"{r}_lr_factor": it for r, it in factors.items()}
    )
    checked = ROLES.keys() & plain.keys()
    assert len(checked) == 4
    for name in checked:
        expected = factors[ROLES[name]] * (7 if name.endswith("hh") else 1)
        assert scaled[name].norm() / plain[name].norm() == approx(expected, rel=1e-3)


@pytest.mark.slow
def test_a_factor_is_an_axis_within_one_pack_and_can_be_tuned(tmp_path):
    setting = {
        "architecture": {"cell": nn.GRUCell},
        "training": {"steps": 5},
        "kernels": "reference",
    }
    both = train(optimizer={"name": "adam", "hidden_lr_factor": [1, 30]}, **setting)
    alone = train(optimizer={"name": "adam", "hidden_lr_factor": 30}, **setting)
    assert both.final_loss[1] == approx(alone.final_loss[0], rel=1e-4) != both.final_loss[0]
    tune = {"ranges": {"readout_lr_factor": [0, 30]}, "seeds": 1}
    space = space_of(optimizer="adam", training={"steps": 30}, tune=tune).declared
    ran = sweep_locally(space, tmp_path)
    assert {it.curve.optimizer.readout_lr_factor for it in ran if it.role == "confirm"} == {30}


def test_a_whole_model_has_no_roles():
    with pytest.raises(InputError, match="have no roles"):
        space_of(architecture=nn.Linear, optimizer={"name": "adam", "readout_lr_factor": 2})
