"""Hybrids: against their own kinds, against plain torch, and through a whole sweep."""

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn

import explorer
from explorer import InputError
from explorer.api.suites import entered
from explorer.catalog import LAYER_KINDS
from explorer.custom.checks.preflight import preflight
from explorer.kernels import Kernels
from explorer.models import Call
from explorer.space import load_space
from explorer.training import train_pack
from tests.models import test_newer_mixers as plain
from tests.support import cells
from tests.support.building import curve_of, space_of, train, trials_of, weights_of
from tests.support.scripts import edit, enter, sweep, trials, write
from tests.training.test_causality import Coin, Gated

BLOCKS = {"hidden": 8, "layers": 2, "residual": True, "block_norm": "rms", "feed_forward": 2}
BRIEF = {
    "task": {"name": "copy", "items": 2, "symbols": 3, "eval_size": 8},
    "memory": 3,
    "lr": [0.01, 0.03],
    "optimizer": {"name": "adamw", "weight_decay": 0.5},
    "training": {"steps": 4, "batch_size": 4},
}


def hybrid(*pattern, **options):
    return {"name": "hybrid", "pattern": list(pattern)} | options


def losses(architecture, **changes):
    return list(train(**BRIEF | changes, architecture=architecture).final_loss)


@pytest.mark.parametrize("name", LAYER_KINDS)
def test_a_hybrid_of_one_kind_is_that_architecture(name):
    for more in ({"dropout": 0.2}, {"convolution": 2, "parametrization": "mup", "base_hidden": 4}):
        assert losses(hybrid(name, **BLOCKS | more)) == losses({"name": name} | BLOCKS | more)


@pytest.mark.slow
@pytest.mark.parametrize("item", [{"mixer": cells.GatedDeltaNet}, {"cell": cells.Gru}])
def test_a_hybrid_of_a_users_layer_is_that_layer(item):
    assert losses(hybrid(item, **BLOCKS)) == approx(losses(item | BLOCKS), rel=1e-6)


def test_a_stack_equals_the_same_in_plain_torch():
    window = {"qk_norm": True, "window": 5}
    items = [{"name": name, "heads": 2} for name in ("kda", "mamba3", "attention")]
    architecture = hybrid(*items[:2], items[2] | window, **BLOCKS | {"hidden": 16, "layers": 4})
    network, parameters = plain.moved_weights(architecture)
    weights = weights_of(network, parameters)
    w = {name: values[0] for name, values in weights.items()}
    x = torch.randn(3, plain.LENGTH, 3, generator=torch.Generator().manual_seed(0))
    h = F.linear(x, w["encoder.weight"], w["encoder.bias"])
    layers = [(plain.kda, {}), (plain.mamba3, {}), (plain.attention, window), (plain.kda, {})]
    for number, (layer, options) in enumerate(layers, 1):
        own = plain.of_layer(w, f"layer{number}")
        h = h + layer(own, plain.rms(h, own["norm.gain"]), **options)
        inner = F.linear(plain.rms(h, own["mlp.norm.gain"]), own["mlp.up"], own["mlp.up_bias"])
        h = h + F.linear(F.gelu(inner), own["mlp.down"], own["mlp.down_bias"])
    theirs = F.linear(plain.rms(h, w["readout.norm.gain"]), w["readout.weight"], w["readout.bias"])
    ours = network(
        weights, x.transpose(0, 1)[None], Call(Kernels(torch.device("cpu")), plain.LENGTH)
    )
    plain.assert_same_with_gradients(ours[0].transpose(0, 1), theirs, [parameters])


class ByIndex(nn.Module):
    def __init__(self, hidden, layer_idx=0):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(10**layer_idx))

    def forward(self, x):
        return x * self.gain.mean()


class Moded(nn.Identity):
    def __init__(self, hidden, mode="plain"):
        super().__init__()


def test_a_layer_that_names_its_index_gets_it():
    blocks = {"hidden": 4, "layers": 4}
    plain_size = train(**BRIEF, architecture={"mixer": nn.Identity} | blocks).parameters
    assert train(**BRIEF, architecture={"mixer": ByIndex} | blocks).parameters == plain_size + 1111
    mixed = hybrid({"mixer": nn.Identity}, {"mixer": ByIndex}, **blocks)
    assert train(**BRIEF, architecture=mixed).parameters == plain_size + 1010


@pytest.mark.slow
def test_a_mixed_pack_trains_as_its_trials_do_alone():
    pattern = "kda", {"mixer": cells.GatedDeltaNet}, "lru", {"cell": cells.Gru}, "normalized_lstm"
    space = space_of(**BRIEF, architecture=hybrid(*pattern, hidden=8, layers=5, dropout=0.1))
    assert preflight(space.curves(), space.files) == []
    packed = train_pack(trials_of(space), space.files)
    alone = [train_pack([trial], space.files, kernels="reference") for trial in trials_of(space)]
    assert list(packed.final_loss) == approx([one.final_loss[0] for one in alone], rel=1e-4)


@pytest.mark.slow
def test_a_leak_in_one_of_its_layers_is_found():
    space = {"task": Coin, "memory": 16, "lr": [1e-4, 1], "optimizer": "adam"}
    architecture = hybrid("gla", {"mixer": Gated}, hidden=8, layers=2)
    assert train(**space, architecture=architecture, training={"steps": 100}).saw_ahead == [1]


@pytest.mark.slow
def test_a_sweep_matches_labels_probes_resumes_and_replays(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    layer = "import torch\nclass Mine(torch.nn.Linear):\n    def __init__(self, hidden):\n"
    write(tmp_path, {"m.py": layer + "        super().__init__(hidden, hidden, bias=True)"})
    attention = {"name": "attention", "window": 2}
    patterns = [["kda", attention], ["gla", "attention"], [{"mixer": "m.py:Mine"}, attention]]
    architecture = {"name": "hybrid", "pattern": patterns, "layers": 2, "parameters": 3000}
    space = BRIEF | {"architecture": architecture, "probes": ["moments", "gsc"]}
    result = sweep(**space, options={"report": "page.html"})
    curves = result.sensitivity.sort("architecture_pattern")
    texts = ["[Mine, attention(window=2)]", "[gla, attention]", "[kda, attention(window=2)]"]
    assert not result.errors and list(curves["architecture_pattern"]) == texts
    assert list(curves["method_label"]) == [f"hybrid {text} · adamw" for text in texts]
    assert list(curves["parameters"]) == approx([3000] * 3, rel=0.1)
    width = curves["architecture_hidden"][2]
    assert curves["state_size"][2] == width**2 + 3 * 3 * width + 2 * width * 2
    unmatched = explorer.query("store", "SELECT unmatched FROM comparison")["unmatched"]
    assert unmatched.str.contains("convolution").sum() == 2
    assert explorer.query("store", "SELECT DISTINCT curve_id, probe FROM probes").height == 6
    for row in trials().filter(lr=0.01).rows(named=True):
        replayed = explorer.replay("store", row["trial_id"])
        assert replayed.history["loss"][-1] == approx(row["loss"], rel=1e-4)
    assert sweep(**space).ran == 0
    edit(tmp_path / "m.py", "True", "False")
    assert sweep(**space).ran == 2


def test_a_built_in_items_batch_norm_is_no_leak_of_a_users_layer():
    pattern = {"mixer": nn.Identity}, {"name": "mlp", "norm": "batch"}
    space = space_of(**BRIEF, architecture=hybrid(*pattern, hidden=4))
    assert not [note for note in preflight(space.curves(), space.files) if "batch" in note]


def test_options_that_only_read_alike_are_two_hybrids():
    keys = {
        curve_of(architecture=hybrid({"mixer": Moded, "mode": mode})).training_key
        for mode in (None, "None", True, "true")
    }
    assert len(keys) == 4


def test_every_spelling_of_a_pattern_has_one_id_and_survives_the_manifest():
    spelled = [
        hybrid("kda", "attention", convolution=4),
        hybrid("KDA", {"name": "attention", "convolution": "4", "qk_norm": False}),
    ]
    others = [
        hybrid("kda", "attention"),
        hybrid("attention", "kda"),
        hybrid("kda", "attention", glu=True),
    ]
    assert len({curve_of(architecture=each).id for each in spelled}) == 1
    assert len({curve_of(architecture=each).training_key for each in (*spelled, *others)}) == 4
    narrower = hybrid({"name": "kda", "convolution": 8}, "gru", convolution=2)
    space = space_of(architecture=[*spelled, *others, narrower])
    again = load_space(space.declared)
    assert [curve.id for curve in again.curves()] == [curve.id for curve in space.curves()]


def test_patterns_that_give_one_stack_have_one_id():
    def ids(layers, *patterns):
        return {curve_of(architecture=hybrid(*each, layers=layers)).id for each in patterns}

    pair = ["kda", {"mixer": Moded, "mode": 1}]
    assert len(ids(4, pair, 2 * pair)) == len(ids(3, pair, [*pair, "kda"])) == 1
    assert len(ids(4, pair, [*pair, "kda"], [*pair, "kda", {"mixer": Moded, "mode": True}])) == 3
    twice = curve_of(architecture=hybrid("kda", "gla", "kda", "gla")).architecture
    assert twice.pattern == "[kda, gla]"


@pytest.mark.parametrize(
    ("override", "patterns"),
    [
        ("pattern.attention.window=8", ["[kda, attention(window=8)]", "[gla, gru]"]),
        ("hybrid.pattern.gla.heads=2", ["[kda, attention]", "[gla(heads=2), gru]"]),
        ("pattern.1.0=lru", ["[kda, attention]", "[lru, gru]"]),
        ("1.pattern.0.kda.heads=2", ["[kda(heads=2), attention]", "[gla, gru]"]),
        ("pattern=[gru, lru]", ["[gru, lru]"]),
    ],
)
def test_an_override_reaches_the_items_of_several_patterns(override, patterns):
    entries = ["lstm", hybrid(["kda", {"name": "attention"}], ["gla", "gru"])]
    space = load_space(BRIEF | {"architecture": entries}, f"architecture.{override}")
    assert [each.pattern for each in space.architectures[1:]] == patterns


def test_an_override_reaches_an_item_by_its_index_or_its_class():
    space = BRIEF | {"architecture": hybrid("kda", {"mixer": Moded})}
    overrides = ["architecture.pattern.0.heads=2", "architecture.pattern.Moded.mode=b"]
    assert (
        load_space(space, overrides).architectures[0].pattern == '[kda(heads=2), Moded(mode="b")]'
    )
    with pytest.raises(InputError, match="pattern has no entry 'gla'"):
        load_space(space, "architecture.pattern.gla.heads=2")
    with pytest.raises(InputError, match=r"--set architecture\.pattern\.kda\.head=2"):
        load_space(space, "architecture.pattern.kda.head=2")


@pytest.mark.parametrize(("given", "layers"), [({}, 3), ({"layers": 6}, 6)])
def test_in_a_comparison_a_hybrid_has_a_layer_for_each_item(given, layers):
    options = {"pattern": ["gla", "gla", "attention"]} | given
    space = load_space(entered(None, None, "hybrid", None, options, "small").space)
    assert [each.layers for each in space.architectures[:3]] == [layers, max(layers, 4), 1]


@pytest.mark.parametrize(
    ("architecture", "words"),
    [
        ("hybrid", "needs 'pattern'"),
        (hybrid(), "pattern"),
        (hybrid("kda", "atention"), "Did you mean 'attention'"),
        (hybrid("kda", "gla", "gru", layers=2), "Set layers to 3"),
        (hybrid({"name": "kda", "hidden": 8}), "Move it beside `pattern`"),
        (hybrid({"name": "kda", "heads": [1, 2]}), "An item is no axis"),
        (hybrid(["kda", "kda"], "attention"), "not a mix"),
        (hybrid("kda", heads=2), "Give it to an item"),
        (hybrid(hybrid("kda")), "An item is one layer"),
        (hybrid("torch.nn:Linear"), "An item is one layer"),
        (hybrid({"name": "kda", "heads": 3}, "attention", hidden=9), "a multiple of 6"),
    ],
)
def test_refusals(architecture, words):
    with pytest.raises(InputError, match=words):
        space_of(architecture=architecture)


@pytest.mark.slow
def test_a_whole_model_with_a_marked_parameter_is_packed_and_keeps_its_mark():
    class Marked(nn.Linear):
        def __init__(self, input_size, output_size):
            super().__init__(input_size, output_size)
            self.weight._no_weight_decay = True

    def sparing(params, lr):
        decays = [0.0 if hasattr(weight, "_no_weight_decay") else 5.0 for weight in params]
        groups = [{"params": [p], "weight_decay": d} for p, d in zip(params, decays, strict=True)]
        return torch.optim.SGD(groups, lr)

    space = space_of(**BRIEF | {"optimizer": sparing}, architecture=Marked)
    alone = [train_pack([trial], space.files).final_loss[0] for trial in trials_of(space)]
    assert list(train_pack(trials_of(space), space.files).final_loss) == approx(alone, rel=1e-5)
