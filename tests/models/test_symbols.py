"""Looked-up symbols, chunked logits and tied embeddings, against one-hot vectors and torch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import explorer
from explorer.catalog import LAYER_KINDS, PROBES
from explorer.errors import InputError
from explorer.kernels import Kernels
from explorer.models.layer import one_hot
from explorer.models.network import Network
from explorer.tasks.logits import Logits
from explorer.tasks.objectives import CrossEntropy
from explorer.training.cost import estimate_cost
from explorer.training.pack import Pack
from explorer.training.probes import run_probe
from tests.support.allocations import gpu_bytes
from tests.support.building import (
    SPACE,
    assert_near,
    network_of,
    outputs_of,
    space_of,
    train,
    trials_of,
)

CPU = torch.device("cpu")
MODELS = [
    *({"name": name} for name in LAYER_KINDS),
    *({"name": "lstm", "norm": norm} for norm in ("weight", "layer", "batch")),
    *({"name": name, "layers": 2} for name in ("lru", "linear_rnn", "block_diagonal")),
    {"name": "lstm", "norm": "layer", "dropout": 0.2},
    {"name": "mlp", "bias": False},
    {"name": "normalized_lstm", "residual": True},
    {"name": "hybrid", "pattern": ["gru", "attention"], "layers": 2},
    {"name": "gru", "tie_embeddings": True},
]


class Embedding(nn.Module):
    takes_ids = True

    def __init__(self, input_size, output_size):
        super().__init__()
        self.table, self.readout = nn.Embedding(input_size, 8), nn.Linear(8, output_size)

    def forward(self, ids):
        return self.readout(self.table(ids).cumsum(1).tanh())


class OneHot(Embedding):
    takes_ids = False

    def forward(self, inputs):
        return self.readout((inputs @ self.table.weight).cumsum(1).tanh())


class Unasked(Embedding):
    takes_ids = False


class Peeking(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.linear = nn.Linear(hidden, hidden)

    def forward(self, x):
        return self.linear(x.roll(-1, 1))


def recall(values, **changes):
    task = {"name": "associative_recall", "values": values, "pairs": 2, "eval_size": 6}
    training = {"steps": 2, "batch_size": 5}
    return {"task": task, "memory": 10, "lr": [0.01, 0.03], "training": training} | changes


def pack_of(setting, device=CPU):
    space = space_of(**setting)
    return Pack(trials_of(space), space.files, Kernels(device if device == CPU else None), device)


def as_one_hot(monkeypatch):
    """From here on, models multiply one-hot vectors and hold all their logits."""
    monkeypatch.setattr("explorer.models.layer.Layer.gains_from_ids", lambda *_: False)
    monkeypatch.setattr("explorer.models.parts._Table.gains_from_ids", lambda *_: False)
    monkeypatch.setattr(Network, "has_logits", False)


@pytest.mark.parametrize("seed", range(12))
def test_chunked_logits_give_torchs_loss_accuracy_and_derivatives(seed, monkeypatch):
    rng, dtype = np.random.default_rng(seed), (torch.float32, torch.float64)[seed % 2]
    trials, steps, batch, width, classes, rows = rng.integers(2, 8, 6).tolist()
    monkeypatch.setattr("explorer.tasks.logits.rows_at_once", lambda _: rows)
    shapes = (trials, steps, batch, width), (trials, classes, width), (trials, classes)
    leaves = [torch.tensor(rng.normal(0, 3, it), dtype=dtype, requires_grad=True) for it in shapes]
    targets = torch.tensor(rng.integers(-4, classes, (trials if seed % 3 else 1, steps, batch)))
    objective = CrossEntropy(int((targets >= 0).sum(1).max()) if seed % 4 > 1 else None)
    features, weight, bias = leaves
    pairs = [
        (functional.linear(x, w, b).flatten(0, 1), y.flatten().clamp(min=-1))
        for x, w, b, y in zip(features, weight, bias, targets.expand(trials, -1, -1), strict=True)
    ]
    plain = torch.stack([functional.cross_entropy(z, y, ignore_index=-1) for z, y in pairs])
    accuracy = torch.stack([(z.argmax(1) == y)[y >= 0].to(dtype).mean() for z, y in pairs])
    assert_near(objective.accuracy(Logits(*leaves), targets), accuracy, 1e-6)

    def derivatives(loss):
        is_twice = dtype == torch.float64
        found = torch.autograd.grad(loss, leaves, 1 + torch.arange(trials), create_graph=is_twice)
        second = (
            torch.autograd.grad(sum(it.sin().sum() for it in found), leaves) if is_twice else ()
        )
        return loss, *found, *second

    chunked = objective.loss(Logits(*leaves), targets)
    for actual, expected in zip(derivatives(chunked), derivatives(plain), strict=True):
        assert_near(actual, expected, 1e-5 if dtype == torch.float32 else 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_ids_and_chunks_train_as_one_hot_vectors_and_whole_logits_do(model, monkeypatch):
    setting = recall(300, architecture=model | {"hidden": 8}, seeds=2)
    assert pack_of(setting).network.first.takes_ids
    record, again = train(**setting), train(**setting)
    np.testing.assert_array_equal(record.grad_norm, again.grad_norm)
    as_one_hot(monkeypatch)
    assert not pack_of(setting).network.first.takes_ids
    expected = train(**setting)
    for name in "train_loss", "grad_norm", "final_loss":
        np.testing.assert_allclose(getattr(record, name), getattr(expected, name), rtol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_step_on_ids_never_reads_a_value(model):
    pack = pack_of(recall(300, architecture=model | {"hidden": 8}), torch.device("meta"))
    assert pack.step(pack.feed.block(0)[0]).shape == pack.evaluate().shape == (2, 2)


def test_a_gpus_form_of_the_lookup_is_the_same(monkeypatch):
    network, parameters = network_of("attention", 70, 70, seeds=(0, 1), symbolic=True)
    ids = torch.randint(70, (1, 5, 3), generator=torch.Generator().manual_seed(0))
    expected = outputs_of(network, parameters, one_hot(ids, 70).double())
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    assert_near(outputs_of(network, parameters, ids), expected, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        *({"name": name} for name in ("attention", "gru", "normalized_lstm")),
        {"name": "lru", "layers": 2},
        {"mixer": "tests.support.cells:GatedDeltaNet"},
    ],
    ids=str,
)
def test_probes_measure_the_same_on_ids(model, monkeypatch):
    def readings():
        pack = pack_of(recall(300, architecture=model | {"hidden": 8}, optimizer="adam"))
        return [reading for probe in PROBES.values() for reading in run_probe(pack, probe, 0)]

    found = readings()
    as_one_hot(monkeypatch)
    for actual, expected in zip(found, readings(), strict=True):
        assert actual._replace(values=0) == expected._replace(values=0)
        # These follow float32 steps of Adam, which magnifies the rounding of tiny gradients.
        tolerance = 1e-2 if "coordinates" in actual.quantity else 1e-5
        np.testing.assert_allclose(actual.values, expected.values, tolerance, err_msg=str(actual))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        *({"name": name} for name in ("attention", "lstm", "normalized_lstm", "min_gru", "mlp")),
        {"name": "lru", "layers": 2},
        {"name": "gated_deltanet", "tie_embeddings": True},
    ],
    ids=str,
)
def test_the_largest_vocabulary_takes_far_less_than_its_logits_as_estimated(model, tmp_path):
    pytest.importorskip("triton")
    np.save(tmp_path / "ids", np.arange(9000))
    task = {"name": "tokens", "path": tmp_path / "ids.npy", "vocabulary": 262_144, "eval_size": 40}
    training = {"steps": 40, "batch_size": 32}
    space = space_of(task=task, memory=250, architecture=model | {"hidden": 16}, training=training)
    (trial,) = trials_of(space)
    estimate = estimate_cost(trial.curve, space.files).on("cuda").bytes(1, 1)
    assert (
        estimate / 4 < sum(gpu_bytes([trial], space.files)) <= estimate < 250 * 32 * 262_144 * 4 / 3
    )


def test_a_normalized_lstms_gates_start_with_unit_variance_beyond_the_rotation():
    network, parameters = network_of("normalized_lstm", 20_000, 2, symbolic=True)
    assert "rotation" not in network.layers
    weight = network.layout.unpack(parameters)["layer1.weight_ih"] * network.first.input_scale
    assert weight.square().mean().item() == pytest.approx(1)


@pytest.mark.parametrize(("symbols", "task"), [(12, "copy"), (300, "copy"), (80, "recall")])
def test_tied_embeddings_are_plain_torchs(symbols, task):
    model = {"name": "gru", "hidden": 6, "tie_embeddings": True}
    setting = recall(symbols, architecture=model, lr=[0.5])
    if task == "copy":
        setting["task"] = {"name": "copy", "symbols": symbols, "items": 2}
    pack, first = pack_of(setting), {"copy": 1, "recall": symbols}[task]
    weights = pack.network.layout.unpack(pack.learner.parameters.clone())
    own = {name: nn.Parameter(values[0]) for name, values in weights.items()}
    assert len(own) == 7 and own["readout.weight"].shape == (pack.task.input_size, 6)
    gru = nn.GRU(6, 6)
    for name in "weight_ih", "weight_hh", "bias_ih", "bias_hh":
        setattr(gru, f"{name}_l0", own[f"layer1.{name}"])
    batch = pack.feed.block(0)[0]
    ids, targets, table = batch["inputs"][0], batch["targets"][0], own["readout.weight"]
    states = gru(functional.embedding(ids, table) + own["encoder.bias"])[0][-len(targets) :]
    logits = functional.linear(states, table[first : first + symbols], own["readout.bias"])
    loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=-1)
    loss.backward()
    assert pack.step(batch)[0, 0].item() == pytest.approx(loss.item(), rel=1e-5)
    for name, values in pack.network.layout.unpack(pack.learner.parameters).items():
        assert_near(values[0], own[name] - 0.5 * own[name].grad, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "sgd", "muon"])
def test_under_mup_a_tied_embedding_keeps_its_size_and_its_steps(optimizer):
    def sizes(hidden):
        model = {"name": "mlp", "hidden": hidden, "parametrization": "mup", "tie_embeddings": True}
        pack = pack_of(recall(80, architecture=model, optimizer=optimizer, lr=[0.01]))
        readings = run_probe(pack, PROBES["coordinates"], 0)
        return np.array([it.values[0] for it in readings if it.part == "encoder"])

    np.testing.assert_allclose(sizes(512), sizes(64), rtol=0.5)


def test_a_tied_matrix_counts_once_towards_parameters():
    model = {"name": "attention", "parameters": 100_000, "tie_embeddings": [False, True]}
    space = space_of(**recall(1000, architecture=model))
    untied, tied = (Pack([it], {}, Kernels(), CPU).network for it in trials_of(space)[::2])
    assert untied.options.hidden < tied.options.hidden
    assert tied.layout.size == pytest.approx(100_000, rel=0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "adding", "architecture": {"name": "gru", "tie_embeddings": True}}, "nothing to"),
        ({"architecture": "lru"}, "matrix D .* Set block_norm"),
        ({"architecture": {"cell": "torch.nn:GRUCell"}}, "one-hot .* Set block_norm"),
        ({"architecture": "gru", "optimizer": "soap"}, "soap .* 40,000"),
    ],
)
def test_what_cannot_be_built_is_refused_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        explorer.sweep(SPACE | recall(20_000) | changes, store=tmp_path / "s", executor="local")
    assert not (tmp_path / "s").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        {"mixer": "tests.support.cells:GatedDeltaNet", "hidden": 8, "tie_embeddings": True},
        {"cell": "torch.nn:GRUCell", "block_norm": "rms", "parameters": 500_000},
        {"name": "hybrid", "pattern": ["gru", {"cell": "torch.nn:GRUCell"}], "hidden": 8},
        {"name": Embedding},
    ],
    ids=str,
)
def test_users_layers_and_models_pack_and_replay_at_a_large_vocabulary(model, tmp_path):
    space = SPACE | recall(20_000, architecture=model, probes=["updates", "gsc"])
    explorer.sweep(space, store=tmp_path, executor="local", report=False)
    rows = explorer.query(tmp_path, "SELECT * FROM trials")
    assert set(rows["status"]) == {"completed"}
    assert explorer.query(tmp_path, "SELECT * FROM probes")["probe"].n_unique() == 2
    assert not pack_of(space).network.holds_weights
    inputs, targets, outputs = explorer.replay(tmp_path, rows["trial_id"][0]).held_out()
    loss = functional.cross_entropy(outputs.flatten(0, 1), targets.flatten(), ignore_index=-1)
    assert inputs.shape == (6, 10) and loss.item() == pytest.approx(rows["loss"][0], rel=1e-4)


@pytest.mark.slow
def test_a_whole_model_gets_one_hot_vectors_unless_it_asks_for_ids():
    ids, vectors = (train(**recall(300, architecture={"name": it})) for it in (Embedding, OneHot))
    np.testing.assert_allclose(ids.final_loss, vectors.final_loss, rtol=1e-5)
    with pytest.raises(InputError, match="inputs are floats"):
        train(architecture={"name": Embedding})


def test_an_embedding_that_gets_one_hot_vectors_is_told_of_takes_ids(tmp_path):
    setting = recall(300, architecture={"name": Unasked})
    with pytest.raises(InputError, match="takes_ids = True"):
        explorer.sweep(SPACE | setting, store=tmp_path, executor="local")


@pytest.mark.slow
def test_a_mixer_that_looks_ahead_is_caught_on_ids(tmp_path):
    setting = recall(5000, architecture={"mixer": Peeking, "hidden": 8})
    assert train(**setting).saw_ahead == [0, 1]
    with pytest.raises(InputError, match="looks into the future"):
        explorer.sweep(SPACE | setting, store=tmp_path, executor="local")
