"""Users' mixers and cells: equal to built-in layers and to plain torch, with every option."""

import numpy as np
import pytest
import torch
from torch import nn

import explorer
from explorer import ops
from explorer.training.loop import train_and_return_pack
from tests.support import cells, own_code
from tests.support.building import space_of, trials_of
from tests.support.layers import (
    SPACE,
    Fused,
    Marked,
    Scanning,
    cell,
    mixer,
    pack_of,
    plain_loss,
    records,
)
from tests.support.sweeps import sweep_locally


def losses(pack):
    return torch.stack([pack.step(batch)[:, 0] for batch in pack.feed.block(0)])


def copy_weights(source, target, name_of):
    theirs = source.network.layout.unpack(source.learner.parameters)
    ours = target.network.layout.unpack(target.learner.parameters)
    assert source.network.layout.size == target.network.layout.size
    for name, values in ours.items():
        # The built-in filter's first tap is the current step's.
        values.copy_(theirs[name_of(name)].flip(-1) if "_taps" in name else theirs[name_of(name)])


@pytest.mark.parametrize(
    "blocks",
    [
        {},
        pytest.param(
            {"layers": 2, "convolution": 2, "feed_forward": 1, "glu": True}, marks=pytest.mark.slow
        ),
    ],
)
def test_torchs_lstm_cell_has_the_built_in_lstms_losses(blocks):
    optimizer = {"name": "adamw", "recurrent_lr_factor": 0.3, "weight_decay": 0.5}
    shared = {"hidden": 10, "dropout": 0.2} | blocks
    built_in = pack_of({"name": "lstm", "recurrent_dropout": 0} | shared, optimizer=optimizer)
    own = pack_of({"cell": nn.LSTMCell} | shared, optimizer=optimizer)
    copy_weights(built_in, own, lambda name: name.replace("cell.", ""))
    torch.testing.assert_close(losses(own), losses(built_in), rtol=1e-4, atol=0)
    assert own.call.kernels.ran == "cpu"
    assert own.network.state_size(6) == built_in.network.state_size(6)


@pytest.mark.parametrize(("heads", "task"), [(1, "adding"), (2, "teacher_student")])
def test_a_gated_deltanet_on_the_ops_has_the_built_in_ones_losses(heads, task):
    optimizer = {"name": "adamw", "recurrent_lr_factor": 3, "weight_decay": 0.5}
    shared = {"hidden": 16, "heads": heads, "layers": 2}
    built_in = pack_of(
        {"name": "gated_deltanet"} | shared,
        optimizer=optimizer,
        lr=[0.003, 0.01],
        task=task,
        memory=12,
    )
    own = pack_of(
        {"mixer": cells.GatedDeltaNet} | shared,
        optimizer=optimizer,
        lr=[0.003, 0.01],
        task=task,
        memory=12,
    )
    copy_weights(
        built_in, own, lambda it: it.replace("mixer.", "").removesuffix(".weight" * ("mixer" in it))
    )
    torch.testing.assert_close(losses(own), losses(built_in), rtol=2e-4, atol=0)
    assert own.call.kernels.ran == "cpu"
    assert own.network.state_size(6) == built_in.network.state_size(6)


class Counting(Scanning):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x)[0] / self.calls**0.5 if self.calls else x


class Cumulative(cells.Gru):
    def forward(self, x, h):
        return super().forward(x, h).cumsum(1) / 4


class ScaledInTraining(cells.IndRnn):
    def forward(self, x, h):
        return super().forward(x, h) * (0.9 if self.training else 0.5)


class Annealed(cells.Gru):
    calls = 0

    def forward(self, x, h):
        self.calls += self.training
        return super().forward(x, h) * (1 + self.calls / 100)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", torch.optim.AdamW])
@pytest.mark.parametrize(
    ("architecture", "note"),
    [
        ({"mixer": Scanning, "heads": 2, "layers": 2, "feed_forward": 2}, None),
        ({"mixer": Marked}, None),
        ({"mixer": Counting}, "cannot be packed"),
        ({"mixer": Fused, "convolution": 3}, "cannot run Fused"),
        ({"cell": cells.Gru}, None),
        ({"cell": ScaledInTraining}, None),
        ({"cell": Cumulative}, "it uses cumsum"),
        ({"cell": Annealed}, "cannot be packed"),
    ],
    ids=str,
)
def test_packed_and_alone_a_layer_reaches_the_loss_of_plain_torch(architecture, note, optimizer):
    architecture, optimizer = architecture | {"hidden": 6}, {"name": optimizer, "weight_decay": 0.5}
    expected = [plain_loss(architecture, lr) for lr in SPACE["lr"]]
    found = records(architecture, optimizer=optimizer)
    np.testing.assert_allclose(np.hstack([it.final_loss for it in found]), expected, rtol=2e-4)
    (alone,) = records(architecture, optimizer=optimizer, lr=SPACE["lr"][0])
    np.testing.assert_allclose(alone.final_loss, expected[:1], rtol=2e-4)
    if note:
        assert any(note in it for it in found[0].notes)
    else:
        assert (len(found), found[0].notes, found[0].kernels, alone.kernels) == (
            1,
            [],
            "cpu",
            "cpu",
        )


@pytest.mark.parametrize(
    ("cell", "recurrent"),
    [
        (cells.Gru, {"h2h.weight"}),
        (cells.PeepholeLstm, {"gates.weight", "peep"}),
        (cells.IndRnn, {"weight_hh"}),
        (cells.MultiplicativeLstm, {"wmh.weight", "wm.weight"}),
        (nn.GRUCell, {"weight_hh"}),
    ],
)
def test_a_cells_recurrent_parameters_are_those_that_multiply_its_state(cell, recurrent):
    described = pack_of({"cell": cell}, lr=0.1).network.layout.parameters
    found = {name for name, it in described.items() if it.is_recurrent}
    assert found == {f"layer1.cell.{name}" for name in recurrent}


class Spiking(Scanning):
    def forward(self, x):
        return (super().forward(x)[0] > 0).float().cumsum(1)


class Declared(Fused):
    state_size = 77


@pytest.mark.parametrize(
    ("architecture", "size"),
    [
        ({"mixer": Scanning, "layers": 2, "convolution": 3}, 2 * (8 + 2 * 8)),
        ({"mixer": Fused}, None),
        ({"mixer": Spiking}, None),
        ({"mixer": Declared}, 77),
        ({"cell": cells.CoRnn}, 16),
    ],
    ids=str,
)
def test_state_size_is_given_only_where_it_is_known(architecture, size):
    assert pack_of(architecture | {"hidden": 8}, lr=0.1).network.state_size(6) == size


@pytest.mark.slow
def test_parameters_finds_the_nearest_width_that_the_class_can_run_at():
    def size(**options):
        network = pack_of({"mixer": Scanning, "heads": 5} | options, lr=0.1).network
        return network.layout.size, network.options.hidden

    sizes = [size(hidden=hidden) for hidden in range(5, 60, 5)]
    for wanted in 1000, 1200, 3000:
        assert size(parameters=wanted) == min(sizes, key=lambda it: abs(it[0] - wanted))


def test_init_scale_multiplies_the_matrices():
    one, three = (pack_of({"cell": cells.IndRnn, "init_scale": it}, lr=0.1) for it in (1, 3))
    one, three = (it.network.layout.unpack(it.learner.parameters) for it in (one, three))
    for name, factor in {"cell.weight_ih": 3, "cell.weight_hh": 1}.items():
        torch.testing.assert_close(three[f"layer1.{name}"], factor * one[f"layer1.{name}"])


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [{"cell": cells.Gru}, {"mixer": Marked}], ids=str)
def test_probes_see_the_state_and_agree_packed_and_alone(architecture):
    probes = ["moments", "gsc", "sharpness", "updates", "effective_depth"]
    architecture = architecture | {"hidden": 6}
    (packed,), (alone,) = (records(architecture, probes=probes, lr=it) for it in ([0.01, 1], 0.01))
    assert packed.notes == alone.notes == []
    assert {"state", "state_sensitivity"} <= {it.quantity for it in readings(packed)}
    for ours, theirs in zip(readings(packed), readings(alone), strict=True):
        np.testing.assert_allclose(ours.values[0], theirs.values[0], rtol=5e-3, atol=1e-9)


def readings(record):
    return [it for found in record.readings.values() for it in found]


def test_replay_gives_a_module_with_your_layer_in_it():
    space = space_of(**SPACE | {"architecture": {"mixer": Scanning}, "lr": 0.01})
    record, pack = train_and_return_pack(trials_of(space), space.files, "cpu", "auto")
    model, (inputs, targets) = pack.as_module(), own_code.Fixed(6).sample(None, 8)
    assert type(model.layer1.mixer).__name__ == "Scanning"
    loss = (model(torch.from_numpy(inputs)) - torch.from_numpy(targets)).square().mean()
    assert loss.item() == pytest.approx(record.final_loss[0], rel=1e-4)


def test_a_sweep_compares_your_layer_as_it_does_a_built_in_one(tmp_path):
    layers = [{"cell": cells.Gru, "hidden": 6}, {"name": "gru", "hidden": 6, "layers": 2}]
    space = SPACE | {"architecture": [*layers, {"mixer": Scanning, "parameters": 900}]}
    assert len(sweep_locally(space, tmp_path)) == 18 and not sweep_locally(space, tmp_path)
    curves = explorer.query(tmp_path, "SELECT * FROM sensitivity ORDER BY architecture")
    assert curves["architecture_code_role"].to_list() == ["cell", "mixer", None]
    assert curves["state_size"].to_list() == [6, 19, 12]
    unmatched = explorer.query(tmp_path, "SELECT * FROM comparison")["unmatched"]
    assert any("layers" in it for it in unmatched.drop_nulls())


def _scanned(self, x):
    return ops.scan(self.gates(x)[..., : x.shape[2]].sigmoid(), x)


@pytest.mark.slow
@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.norm(_scanned(self, x.cumsum(1))) * x,
        lambda self, x: self.norm(_scanned(self, x) + _scanned(self, x.tanh())),
        lambda self, x: self.norm(_scanned(self, x).cumsum(1)),
        lambda self, x: self.norm(_scanned(self, x) + (x.cumsum(1) - 50).relu()),
        lambda self, x: self.norm(
            x + (_scanned(self, x) > 0).float().cumsum(1) * _scanned(self, x)
        ),
        lambda self, x: self.norm(_scanned(self, x)) / x.shape[1],
        lambda self, x: (
            _scanned(self, x)
            + self.norm.bias * self.norm.weight * torch.arange(x.shape[1])[:, None]
        ),
        lambda self, x: torch.dropout(self.norm(_scanned(self, x)), 0.3, self.training),
    ],
)
def test_a_mixer_scored_on_its_last_step_trains_in_a_pack_as_it_does_alone(forward):
    shared = {"architecture": mixer(forward) | {"hidden": 6}, "task": "adding", "memory": 12}
    packed, alone = pack_of(**shared), pack_of(**shared, lr=SPACE["lr"][0])
    torch.testing.assert_close(losses(packed)[:, :1], losses(alone), rtol=1e-4, atol=0)


class Late(Scanning):
    """Its sum over time shows only once `gain` has grown."""

    def __init__(self, hidden):
        super().__init__(hidden)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        states = self.norm(_scanned(self, x)) + self.gain
        return states + torch.where(self.gain.abs() > 0.15, states.cumsum(1), 0)


def test_a_dependence_on_early_steps_that_appears_in_training_is_followed_in_a_pack():
    shared = {
        "task": "adding",
        "memory": 12,
        "training": {"steps": 32, "batch_size": 8},
        "lr": [0.1, 0.3],
    }
    (packed,) = records({"mixer": Late, "hidden": 6}, **shared)
    for index, lr in enumerate(shared["lr"]):
        (alone,) = records({"mixer": Late, "hidden": 6}, **shared | {"lr": lr})
        np.testing.assert_allclose(packed.train_loss[:, index], alone.train_loss[:, 0], rtol=1e-3)


def _writes_through_a_view(self, x):
    values = self.norm(self.gates(x)[..., :6].contiguous())
    values = values * 1
    values.view(-1, 6).masked_fill_(values.view(-1, 6) > 1, 0)
    states = ops.scan(0.5, values)
    states *= 2
    return torch.view_as_real(torch.view_as_complex(states.view(*x.shape[:2], 3, 2)) * 1j).flatten(
        2
    )


def test_a_mixer_that_needs_the_ordinary_layout_gets_it_in_a_pack():
    architecture = mixer(_writes_through_a_view) | {"hidden": 6}
    (found,) = records(architecture, optimizer={"name": "adamw", "weight_decay": 0.5})
    expected = [plain_loss(architecture, lr) for lr in SPACE["lr"]]
    np.testing.assert_allclose(found.final_loss, expected, rtol=2e-4)
    assert (found.kernels, found.notes) == ("cpu", [])


@pytest.mark.slow
def test_a_cell_with_dropout_stays_packed_and_draws_as_it_would_alone():
    architecture = cell(
        lambda self, x, h: torch.dropout(cells.Gru.forward(self, x, h), 0.2, self.training)
    )
    (packed,), (alone,) = (records(architecture, lr=it) for it in ([0.01, 0.03], 0.01))
    assert ["draws random numbers" in it for it in packed.notes] == [True]
    np.testing.assert_allclose(packed.train_loss[:, :1], alone.train_loss, rtol=1e-4)


def test_probes_reach_code_that_makes_its_own_tensors_and_attends():
    def attending(self, x):
        x = x @ torch.eye(x.shape[-1]) + self.norm(self.gates(x)[..., :32])
        return nn.functional.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)[:, 0]

    (found,) = records(mixer(attending), probes=["sharpness"], lr=0.01)
    assert found.notes == [] and np.isfinite(readings(found)[0].values).all()
