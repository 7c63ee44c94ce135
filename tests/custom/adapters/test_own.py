"""Users' own modules, optimizers and tasks, against the loop that they would write themselves."""

import json
import logging
import math
import sys
import types
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
import yaml

import explorer
from explorer.kernels import Kernels
from explorer.space import load_space
from explorer.training import train_pack
from explorer.training.pack import Pack
from explorer.training.recovery import train_with_recovery
from tests.support import own_code
from tests.support.building import SPACE, space_of, trials_of
from tests.support.commands import run
from tests.support.sweeps import run_locally, sweep_locally

ROOT = Path(__file__).parents[3]
FILE = Path(own_code.__file__)
STEPS, BATCH, LRS = 20, 8, [3e-3, 1e-2, 3e-2]
FIXED = {
    "task": {"name": own_code.Fixed, "eval_size": 16},
    "memory": 6,
    "lr": LRS,
    "training": {"steps": STEPS, "batch_size": BATCH, "schedule": "constant"},
}


def final_losses(folder, **changes):
    sweep_locally(SPACE | FIXED | changes, folder)
    return explorer.query(folder, "SELECT loss FROM trials ORDER BY seed, lr")["loss"].to_list()


def by_hand(space, lr, optimizer, clip=None, schedule=lambda step: 1):
    """Only the initial weights come from Explorer."""
    trial = trials_of(space)[0]
    model = Pack([trial], space.files, Kernels(), torch.device("cpu")).as_module().train()
    task, optimizer = own_code.Fixed(6), optimizer(model.parameters(), lr=lr)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)

    def loss(count):
        inputs, targets = map(torch.from_numpy, task.sample(None, count))
        return torch.nn.functional.mse_loss(model(inputs), targets)

    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(BATCH).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        scheduler.step()
    model.eval()
    return loss(16).item()


def notes(caplog, tmp_path, **changes):
    with caplog.at_level(logging.WARNING, "explorer"):
        explorer.dry_run(SPACE | FIXED | changes, store=tmp_path / "unused")
    return caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "is_packed"),
    [
        (own_code.PlainGru, True),
        ({"name": own_code.TorchCell, "cell": "GRUCell"}, True),
        ({"name": own_code.TorchCell, "cell": "LSTMCell"}, True),
        ({"name": own_code.TorchCell, "cell": "RNNCell"}, True),
        (own_code.Normed, True),
        (own_code.Rotating, True),
        (own_code.TorchLstm, False),
        (own_code.Branching, False),
        (own_code.Masked, False),
    ],
)
def test_a_module_trains_as_it_does_alone(tmp_path, caplog, architecture, is_packed):
    space = space_of(**FIXED, architecture=architecture)
    expected = [by_hand(space, lr, torch.optim.SGD) for lr in LRS]
    assert final_losses(tmp_path, architecture=architecture) == pytest.approx(expected, rel=1e-4)
    parts = list(train_with_recovery(trials_of(space), space.files, "cpu", "auto"))
    assert len(parts) == (1 if is_packed else len(LRS))
    said = caplog.text
    assert said.count("one after another") == (not is_packed)
    assert "future" not in said or architecture is own_code.Normed


def test_dropout_follows_the_seed_in_any_pack_and_is_off_in_evaluation():
    def train(dropout, lrs):
        model = {"name": own_code.Normed, "dropout": dropout}
        space = space_of(**FIXED | {"lr": lrs}, architecture=model)
        return train_pack(trials_of(space), space.files)

    packed, alone, without = train(0.5, LRS), train(0.5, LRS[1:2]), train(0.0, LRS)
    np.testing.assert_allclose(packed.train_loss[:, 1], alone.train_loss[:, 0], rtol=1e-4)
    assert not np.allclose(packed.train_loss, without.train_loss, rtol=1e-2)
    np.testing.assert_allclose(packed.loss[0], without.loss[0], rtol=1e-6)
    # The batch never changes, so only a new mask can move the loss at an lr of nothing.
    assert train(0.5, [1e-12]).train_loss.std() > 1e-3


def test_an_optimizer_gets_our_clipping_and_schedule(tmp_path):
    changes = {
        "architecture": own_code.PlainGru,
        "optimizer": {"name": "torch.optim:NAdam", "clip": 0.1, "betas": [[0.8, 0.9]]},
        "training": FIXED["training"] | {"schedule": "linear"},
    }
    space = space_of(**FIXED | changes)

    def nadam(parameters, lr):
        return torch.optim.NAdam(parameters, lr, betas=(0.8, 0.9))

    expected = [by_hand(space, lr, nadam, 0.1, lambda step: 1 - step / STEPS) for lr in LRS]
    assert final_losses(tmp_path, **changes) == pytest.approx(expected, rel=1e-4)


def test_torchs_adam_is_ours_with_noise_and_through_a_divergence(tmp_path):
    shared = {"architecture": "linear_rnn", "seeds": 2, "lr": [1e-3, 1e-2, 1e6]}
    ours, theirs = (
        final_losses(tmp_path / name[:4], optimizer={"name": name, "noise": 0.01}, **shared)
        for name in ("adam", "torch.optim:Adam")
    )
    assert ours.count(None) == 2
    np.testing.assert_allclose(np.array(theirs, float), np.array(ours, float), rtol=1e-4)


def test_a_task_of_symbols_gets_a_baseline_and_an_accuracy(tmp_path):
    changes = {"task": own_code.FirstSymbol, "architecture": "gru", "optimizer": "adam"}
    sweep_locally(
        SPACE | changes | {"memory": 3, "lr": [0.03], "training": {"steps": 80}}, tmp_path
    )
    [trial] = explorer.query(tmp_path, "SELECT * FROM trials").rows(named=True)
    assert trial["baseline_loss"] == pytest.approx(math.log(4), rel=0.01)
    assert (trial["task"], trial["accuracy"]) == ("FirstSymbol", 1)


def test_replay_gives_the_stored_trial_and_a_model_that_scores_the_same(tmp_path):
    task = {"name": f"{FILE}:Absolute", "eval_size": 16}
    architectures = ["lru", {"name": "lstm", "block_norm": "batch"}, f"{FILE}:Normed"]
    sweep_locally(SPACE | FIXED | {"task": task, "architecture": architectures}, tmp_path)
    inputs, targets = map(torch.from_numpy, own_code.Fixed(6).sample(None, 16))
    stored = explorer.query(tmp_path, "SELECT trial_id, loss FROM trials WHERE lr = 0.01").rows()
    assert len(stored) == 3
    for trial_id, loss in stored:
        model, history = explorer.replay(tmp_path, trial_id)
        assert history["loss"][-1] == pytest.approx(loss, rel=1e-4)
        assert (model(inputs) - targets).abs().mean().item() == pytest.approx(loss, rel=1e-4)
    with pytest.raises(explorer.InputError, match="has no trial"):
        explorer.replay(tmp_path, "0")


def test_probes_measure_a_module_too(tmp_path):
    probes = ["moments", "gsc", "effective_depth", "sharpness", "updates"]
    changes = {"architecture": own_code.PlainGru, "optimizer": "torch.optim:Adam", "probes": probes}
    sweep_locally(SPACE | FIXED | changes, tmp_path)
    found = explorer.query(tmp_path, "SELECT quantity FROM probe_curves WHERE value > 0")
    assert {"gradient", "gsc_time", "sharpness", "relative_update"} <= set(found["quantity"])


def test_a_subclass_gets_its_memory_its_list_and_its_buffers(tmp_path, caplog):
    architecture = {"name": own_code.Derived, "weights": [[0.5]]}
    (note,) = notes(caplog, tmp_path, architecture=architecture).splitlines()
    assert "not float32" in note
    assert None not in final_losses(tmp_path, architecture=architecture)
    caplog.clear()
    trial_id = explorer.query(tmp_path, "SELECT trial_id FROM trials")["trial_id"][0]
    assert len(explorer.replay(tmp_path, trial_id).model.decay) == FIXED["memory"]
    assert caplog.text == ""


def test_a_forgotten_batch_first_gets_a_warning(tmp_path, caplog):
    assert "batch_first=True" in notes(caplog, tmp_path, architecture=own_code.TimeFirst)


def test_a_look_into_the_future_gets_a_warning(tmp_path, caplog):
    assert "Peeking looks into the future" in notes(caplog, tmp_path, architecture=own_code.Peeking)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architecture": f"{FILE}:Broken"}, ["own_code.py", "self.missing_layer(inputs)"]),
        ({"architecture": f"{FILE}:LastOnly"}, ["to (3, 1)", "(3, 6, 1)"]),
        ({"architecture": f"{FILE}:PlainGRU"}, ["'PlainGru'"]),
        ({"architecture": {"name": f"{FILE}:PlainGru", "hiden": 3}}, ["'hidden'"]),
        ({"architecture": "absent.py:Cell"}, ["no file"]),
        ({"optimizer": "absent.package:Step"}, ["Install"]),
        ({"task": own_code.Unsized}, ["output_size"]),
        ({"task": own_code.Flat}, ["targets[..., None]"]),
        ({"architecture": {"name": own_code.Derived, "weight": 1}}, ["'weights'"]),
    ],
)
def test_a_mistake_shows_before_the_sweep(tmp_path, changes, words):
    with pytest.raises(explorer.InputError) as refusal:
        explorer.sweep(SPACE | FIXED | changes, store=tmp_path / "store")
    assert [word for word in words if word not in str(refusal.value)] == []
    assert "explorer/" not in str(refusal.value).replace(str(ROOT), "")
    assert not (tmp_path / "store").exists()


@pytest.mark.slow
@pytest.mark.parametrize("home", [".", "library"])
def test_editing_a_file_or_what_it_imports_makes_new_curves(tmp_path, monkeypatch, home):
    (tmp_path / "library").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.delitem(sys.modules, "parts", raising=False)
    (tmp_path / home / "parts.py").write_text(FILE.read_text())
    (tmp_path / "model.py").write_text("from parts import PlainGru as Cell\n")
    space = SPACE | {"architecture": "model.py:Cell", "training": {"steps": 2}}
    (file := tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
    assert [len(sweep_locally(file, tmp_path / "store")) for _ in range(2)] == [1, 0]
    (tmp_path / home / "parts.py").write_text(FILE.read_text().replace("torch.tanh", "torch.sin"))
    assert len(sweep_locally(file, tmp_path / "store")) == 1
    curves = explorer.query(tmp_path / "store", "SELECT method_label, best_loss FROM sensitivity")
    assert curves["method_label"].n_unique() == curves["best_loss"].n_unique() == 2


def test_a_notebooks_class_is_known_by_what_it_does(monkeypatch):
    cell = """
import torch
class Net(torch.nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
    def forward(self, x):
        return GAIN * super().forward(x)
"""

    def curve_id(text):
        monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
        exec(text, vars(notebook))
        return next(space_of(architecture=notebook.Net).curves()).id

    first = curve_id("GAIN = 1" + cell)
    assert curve_id("GAIN = 1\n\n# run again" + cell) == first
    assert curve_id("GAIN = 2" + cell) != first


@pytest.mark.slow
def test_what_init_writes_runs_as_it_is(tmp_path):
    assert run(tmp_path, "init").returncode == 0
    assert "nothing is overwritten" in run(tmp_path, "init").stderr
    brief = "memory=2", "seeds=1"
    result = run_locally(tmp_path, "sweep", "my_sweep.yaml", *(f"--set={it}" for it in brief))
    assert result.exit_code == 0, result.stderr
    curves = explorer.query(tmp_path / "runs/my_sweep", "SELECT * FROM sensitivity")
    assert curves["learned"].to_list() == [True] * 8
    assert (tmp_path / "reports/my_sweep.html").is_file()


def test_the_json_schema_agrees_with_the_parser(tmp_path):
    schema = json.loads(explorer.init(tmp_path)[-1].read_text("utf-8"))
    validator = jsonschema.Draft202012Validator(schema)
    for file in (*ROOT.glob("search_spaces/*.yaml"), ROOT / "explorer/examples/my_sweep.yaml"):
        validator.validate(yaml.safe_load(file.read_text("utf-8")))
    for wrong in {"architecture": "lsmt"}, {"optimizer": {"name": "sgd", "betas": 1}}, {"seed": 1}:
        assert not validator.is_valid(SPACE | wrong)
        with pytest.raises(explorer.InputError):
            load_space(SPACE | wrong)
