"""muP, against its authors' package and by the coordinate check."""

import mup
import numpy as np
import pytest
import torch
from pytest import approx
from scipy import stats
from torch import nn

from explorer import InputError
from explorer.catalog import LAYER_KINDS
from explorer.kernels import Kernels
from explorer.space import ProbeRequest, Trial
from explorer.training import train_pack
from explorer.training.pack import Pack
from tests.support import cells
from tests.support.building import network_of, space_of, train, trials_of

OWN = [{"mixer": cells.GatedDeltaNet}, {"cell": nn.GRUCell}]
EVERY = [{"name": name} for name in LAYER_KINDS]
TASK = {"task": {"name": "selective_copy", "items": 2, "eval_size": 8}, "memory": 4}
# The sums' mean gives the gradient a part that no width cancels. On balanced classes, the first
# gradient follows the initial outputs, which muP lets shrink as 1/√m.
SUMS = {"task": {"name": "adding", "eval_size": 8}, "memory": 6}
MUP = {"parametrization": "mup", "base_hidden": 16}


def name_of(entry):
    first = next(iter(entry.values()))
    return getattr(first, "__name__", first)


@pytest.mark.parametrize("entry", EVERY + OWN, ids=name_of)
def test_at_the_base_width_it_is_the_standard_parametrization(entry):
    setting = TASK | {"optimizer": "muon", "lr": [0.01], "training": {"steps": 3}}
    standard, same = (
        train(kernels="reference", architecture=entry | {"hidden": 16} | it, **setting)
        for it in ({}, MUP)
    )
    np.testing.assert_array_equal(standard.train_loss, same.train_loss)


def perceptron(width):
    layers = nn.Linear(32, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*layers, mup.MuReadout(width, 10))


def theirs_for(width):
    return mup.set_base_shapes(perceptron(width), perceptron(16), delta=perceptron(32))


@pytest.mark.parametrize("width", [8, 128])
@pytest.mark.parametrize(
    ("build", "options", "lr"),
    [
        (mup.MuSGD, {"name": "sgd", "momentum": 0.9}, 0.1),
        (mup.MuAdam, {"name": "adam", "eps": 1e-4}, 0.01),
        (mup.MuAdamW, {"name": "adamw"}, 0.01),
    ],
    ids=["sgd", "adam", "adamw"],
)
def test_a_perceptron_follows_the_mup_package(width, build, options, lr):
    decay = {"weight_decay": 0.05}
    space = space_of(
        task="static",
        architecture={"name": "mlp", "layers": 2, "hidden": width, **MUP},
        optimizer=options | decay | {"clip": 0.5},
        lr=lr,
        training={"steps": 48, "schedule": "constant"},
    )
    pack, model = Pack(trials_of(space), {}, Kernels(), torch.device("cpu")), theirs_for(width)
    stored = pack.network.layout.unpack(pack.learner.parameters)
    with torch.no_grad():
        for parameter, values in zip(model.parameters(), stored.values(), strict=True):
            parameter.copy_(values[0])
        model[-1].weight.mul_(width / 16)
    arguments = {key: it for key, it in options.items() if key != "name"}
    optimizer = build(model.parameters(), lr=lr, **arguments, **decay)
    for batch in (it for index in range(3) for it in pack.feed.block(index)):
        loss = nn.functional.cross_entropy(model(batch["inputs"][0, 0]), batch["targets"][0, 0])
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        assert pack.step(batch)[0].tolist() == approx([loss.item(), norm.item()], rel=2e-3)


def test_a_perceptron_starts_as_in_the_mup_package():
    entry = {"name": "mlp", "layers": 2, "hidden": 256, "init": "torch", **MUP}
    network, rows = network_of(entry, 32, 10, seeds=range(20))
    models = [theirs_for(256) for _ in range(20)]
    for index, (name, values) in enumerate(network.layout.unpack(rows).items()):
        expected = torch.stack([list(it.parameters())[index] for it in models]).std().item()
        assert values.std() * (16 if name == "readout.weight" else 1) == approx(expected, rel=0.15)


FLAT, SEED_COUNTS = 0.25, (4, 8, 16, 32)


def changes(entry, optimizer, lr, task, seeds):
    """For each seed, how much three steps change each block's activations."""
    space = space_of(architecture=entry, optimizer=optimizer, **task)
    probe = ProbeRequest((("coordinates", "start"),), stored=True)
    # A cell would be compiled for each width, which takes longer than these few steps.
    kernels = "reference" if "cell" in entry or name_of(entry) == "slstm" else "auto"
    for seed in seeds:
        trial = Trial(next(space.curves()), lr, seed, probe)
        record = train_pack([trial], space.files, kernels=kernels)
        assert not record.notes
        found = (row for row in record.readings["coordinates", 0] if row.part != "rotation")
        yield {row.part: row.values[0] for row in found if row.quantity.endswith("change")}


def slopes(entry, optimizer, lr, widths=(32, 256), task=SUMS):
    """For each block, the power of the width that the mean change of its activations follows.

    Every model has the same rule: seeds are doubled, up to 32, until one-sided 95% bounds show that
    all the powers are within `FLAT` of zero, or that one is not.
    """
    found, span = {width: [] for width in widths}, np.log(widths[1] / widths[0])
    for count in SEED_COUNTS:
        for width, rows in found.items():
            rows += changes(entry | {"hidden": width}, optimizer, lr, task, range(len(rows), count))
        narrow, wide = (np.array([list(row.values()) for row in rows]) for rows in found.values())
        powers = np.log(wide.mean(0) / narrow.mean(0)) / span
        errors = stats.sem(wide / wide.mean(0) - narrow / narrow.mean(0)) / span
        margins = stats.t.ppf(0.95, count - 1) * errors
        if (abs(powers) + margins < FLAT).all() or (abs(powers) - margins > FLAT).any():
            break
    return dict(zip(found[widths[0]][0], powers, strict=True))


# docs/widths.md names these.
NOT_FLAT = {
    ("gla", "muon"): "it has few heads at these widths",
    ("gated_deltanet", "sgd"): "it has few heads at these widths",
    ("mlstm", "sgd"): "it has few heads at these widths",
    ("mlstm", "muon"): "it has few heads at these widths",
    **{("mamba3", name): "it has few heads at these widths" for name in ("adam", "sgd", "muon")},
    ("GatedDeltaNet", "adam"): "its one head grows with the width, and its change shrinks",
    ("GatedDeltaNet", "muon"): "its one head grows with the width, and its change shrinks",
    ("GatedDeltaNet", "sgd"): "its one head grows with the width, and its change shrinks",
}
BLOCKS = {"layers": 2, "residual": True, "block_norm": "rms", "feed_forward": 1}


@pytest.mark.slow
@pytest.mark.parametrize(("optimizer", "lr"), [("adam", 3e-3), ("sgd", 3e-3), ("muon", 3e-3)])
@pytest.mark.parametrize("entry", EVERY + OWN, ids=name_of)
def test_the_coordinate_check_is_flat_under_mup(entry, optimizer, lr, request):
    if reason := NOT_FLAT.get((name_of(entry), optimizer)):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    found = slopes(entry | BLOCKS | MUP, optimizer, lr)
    assert max(map(abs, found.values())) < FLAT, found


@pytest.mark.slow
def test_with_many_heads_it_is_flat_for_gla_under_muon_too():
    found = slopes({"name": "gla"} | BLOCKS | MUP, "muon", 3e-3, widths=(128, 512))
    assert max(map(abs, found.values())) < FLAT, found


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "sgd", "muon"])
def test_with_many_heads_it_is_flat_for_mamba3_too(optimizer):
    """It is not if all heads share one q and one k, as they do without muP."""
    found = slopes({"name": "mamba3", "heads": 8} | BLOCKS | MUP, optimizer, 3e-3)
    assert max(map(abs, found.values())) < FLAT, found


@pytest.mark.slow
@pytest.mark.parametrize("entry", [{"name": "mlp"}, {"name": "lru"}, OWN[1]], ids=name_of)
def test_the_coordinate_check_grows_without_mup(entry):
    entry = entry | {"layers": 2, "residual": True}
    assert max(slopes(entry, "adam", 1e-3, task=TASK).values()) > 0.6
    assert max(slopes(entry | MUP, "adam", 1e-3, task=TASK).values()) < FLAT


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon", "schedule_free"])
def test_a_users_layer_trains_alike_alone_and_packed(optimizer):
    setting = TASK | {
        "architecture": OWN[0] | MUP | {"hidden": 48},
        "optimizer": {"name": optimizer, "clip": 0.3, "weight_decay": 0.1},
        "training": {"steps": 6},
    }
    packed, alone = (train(kernels="reference", lr=it, **setting) for it in ([0.01, 0.1], [0.01]))
    np.testing.assert_allclose(packed.train_loss[:, :1], alone.train_loss, rtol=1e-4)
    assert packed.final_loss[0] == approx(alone.final_loss[0], rel=1e-4)


class FixedSpread(nn.Module):
    """Drawn as GPT-2 is, with one spread at every width."""

    def __init__(self, hidden):
        super().__init__()
        self.matrix = nn.Parameter(0.02 * torch.randn(hidden, hidden))
        self.gate = nn.Parameter(0.02 * torch.randn(8, hidden))
        self.rates = nn.Parameter(torch.arange(1.0, hidden + 1))

    def forward(self, x):
        return x @ self.matrix.T * (x @ self.gate.T).mean(-1, keepdim=True) / self.rates


class Narrow(nn.Linear):
    def __init__(self, hidden):
        assert hidden < 40
        super().__init__(hidden, hidden)


def test_a_users_own_initialisation_is_carried_from_the_base_width():
    space = space_of(architecture={"mixer": FixedSpread, "hidden": 256, **MUP}, **TASK)
    pack = Pack(trials_of(space), space.files, Kernels(), torch.device("cpu"))
    weights = pack.network.layout.unpack(pack.learner.parameters)
    assert weights["layer1.mixer.matrix"].std() == approx(0.02 / 4, rel=0.05)
    assert weights["layer1.mixer.gate"].std() == approx(0.02 / 16, rel=0.05)
    assert weights["layer1.mixer.rates"][0].tolist() == list(range(1, 257))


def test_heads_keep_their_size():
    entry = {"name": "gated_deltanet", "heads": 2, "hidden": 64, **MUP}
    layer = network_of(entry, 3, 3)[0].layers["layer1"]
    assert (layer.key_size, layer.options.heads) == (8, 8)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"optimizer": "lars"}, "No muP rule is known for lars"),
        ({"optimizer": "soap"}, "No muP rule is known for soap"),
        ({"optimizer": "torch.optim:NAdam"}, "No muP rule is known for NAdam"),
        ({"architecture": {"name": "gla", "hidden": 24, **MUP}}, "multiple of 16"),
        ({"architecture": {"name": "mamba3", "heads": 2, "hidden": 24, **MUP}}, "multiple of 16"),
        ({"architecture": {"name": "gla", "heads": 3, "hidden": 48, **MUP}}, "needs base_hidden"),
        ({"architecture": {"mixer": Narrow, **MUP}}, "cannot be built alike at hidden 16 and 64"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(InputError, match=words):
        train(**{"architecture": {"name": "lru", **MUP}} | change)


class OtherLayouts(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.gate = nn.Parameter(torch.randn(hidden, 1) / hidden**0.5)
        self.down = nn.Parameter(torch.randn(hidden, 4) / hidden**0.5)
        self.up = nn.Parameter(torch.randn(4, hidden) / 2)
        self.filter = nn.Conv1d(hidden, hidden, 3, padding=2)

    def forward(self, x):
        filtered = self.filter(x.mT)[..., :-2].mT
        return filtered + (x @ self.gate).tanh() * torch.einsum(
            "btr,rh->bth", x @ self.down, self.up
        )


@pytest.mark.slow
def test_a_users_matrices_have_their_roles_however_they_are_laid_out():
    entry = {"mixer": OtherLayouts, **MUP}
    space = space_of(architecture=entry | {"hidden": 64}, **TASK)
    layout = Pack(trials_of(space), space.files, Kernels(), torch.device("cpu")).network.layout
    roles = [
        layout.parameters[f"layer1.mixer.{it}"].role
        for it in ("gate", "down", "up", "filter.weight")
    ]
    assert roles == ["readout", "readout", "input", "hidden"]
    assert abs(slopes(entry, "adam", 3e-3)["layer1"]) < FLAT
