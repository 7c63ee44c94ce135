"""A comparison of optimizers is fair, or is refused."""

import pytest
import torch

import explorer
from explorer import InputError
from explorer.custom.checks.preflight import preflight
from tests.support.building import space_of
from tests.support.scripts import sweep
from tests.support.sweeps import sweep_planted


class Signs(torch.optim.Optimizer):
    def __init__(self, params, lr, copies="none"):
        super().__init__(params, {"lr": lr})
        self.lr, self.copies = lr, copies

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                is_copied = self.copies == "all" or (self.copies == "vectors" and weight.ndim == 1)
                weight -= (self.lr if is_copied else group["lr"]) * weight.grad.sign()


class Passing(torch.optim.AdamW):
    def __init__(self, params, lr, **kwargs):
        super().__init__(params, lr=lr, **kwargs)


class Renaming(torch.optim.AdamW):
    def __init__(self, params, lr, WD=0.0):
        super().__init__(params, lr=lr, weight_decay=WD)


class Accumulating(Signs):
    taken = 0

    def step(self):
        self.taken += 1
        if self.taken % 4 == 0:
            super().step()


class Swallowing(torch.optim.AdamW):
    def __init__(self, params, lr, **kwargs):
        super().__init__(params, lr=lr)


def swallowing(params, lr, **kwargs):
    return torch.optim.AdamW(params, lr=lr)


def forwarding(params, lr, **kwargs):
    return torch.optim.AdamW(params, lr=lr, **kwargs)


DECAY = {"min": 1e-3, "max": 1}


def tried(**changes):
    space = space_of(architecture="gru", **changes)
    return preflight([curve for curve in space.curves() if curve.own_parts], space.files)


@pytest.mark.parametrize("copies", ["all", "vectors"])
def test_a_copy_of_the_lr_is_refused_only_where_it_would_miss_a_change(copies):
    optimizer, constant = {"name": Signs, "copies": copies}, {"schedule": "constant", "warmup": 0}
    assert tried(optimizer=Signs) == tried(optimizer=optimizer, training=constant) == []
    for training, factor in (({}, 1), (constant | {"warmup": 9}, 1), (constant, 0.5)):
        with pytest.raises(InputError, match=r'Read `group\["lr"\]`'):
            tried(optimizer=optimizer | {"vector_lr_factor": factor}, training=training)


def test_an_optimizer_is_judged_over_several_steps():
    for optimizer in (Accumulating, torch.optim.ASGD, "schedulefree:AdamWScheduleFree"):
        assert tried(optimizer=optimizer) == []
    with pytest.raises(InputError, match="keeps its pace"):
        tried(optimizer={"name": Accumulating, "copies": "all"})


def test_every_optimizer_tries_the_same_decays(tmp_path):
    ranges = {"weight_decay": DECAY, "WD": DECAY, "momentum": {"min": 0, "max": 0.9}}
    optimizers = ["adamw", "sgd", Passing, Renaming]
    space = {"task": "adding", "memory": [4, 8], "lr": 0.1, "architecture": "gru", "seeds": 1}
    space |= {"optimizer": optimizers, "tune": {"rounds": 3, "seeds": 1, "ranges": ranges}}
    sweep_planted(space, tmp_path, lambda trial: 0.1)
    sql = "SELECT round, coalesce(optimizer_WD, optimizer_weight_decay) AS decay FROM tuning"
    rounds = explorer.query(tmp_path, sql)
    assert len(rounds) == 24 and rounds.n_unique() == rounds["decay"].n_unique() == 3


def test_an_option_that_would_go_untuned_is_refused(tmp_path):
    tune = {"rounds": 2, "seeds": 1, "ranges": {"weight_decay": DECAY}}
    with pytest.raises(InputError, match=r"Renaming has no such argument.*WD"):
        space_of(optimizer=["adamw", Renaming], tune=tune)
    space_of(optimizer=["adamw", {"name": Renaming, "WD": 0.1}], tune=tune)
    assert tried(optimizer=[forwarding, Passing], tune=tune) == []
    space_of(
        optimizer=["sgd", torch.optim.Adam],
        tune={"ranges": {"momentum": [0, 0.9]} | tune["ranges"]},
    )
    with pytest.raises(InputError, match="tuning it would do nothing"):
        tried(optimizer=Swallowing, tune=tune)
    with pytest.raises(InputError, match="tuning it would do nothing"):
        sweep(
            tmp_path, task="adding", memory=4, architecture="gru", optimizer=swallowing, tune=tune
        )
