"""`train:` functions, in real processes."""

import functools
import json
import math
import os
import signal

import psutil
import pytest
from pytest import approx

import explorer
from explorer import InputError
from explorer.space import load_space
from tests.support import commands

# Gradient descent on k·w²/2, where k = memory·stiffness, is stable for lr < 2/k.
QUADRATIC = """
import sys

def train(config):
    assert "torch" not in sys.modules
    w, k = 1.0 + config["seed"] / 100, config["memory"] * config["Stiffness"]
    for _ in range(100):
        w -= config["lr"] * k * w
    return {"loss": w * w, "initial_loss": 1.0, "target_loss": 0.01}
"""
MISBEHAVING = """
import ctypes, os, sys
import numpy as np

def train(config):
    return ACTS[config["act"]]() if config["lr"] == 0.1 else 1 / config["lr"]

def noisy():
    for _ in range(300):
        os.write(1, b"x" * 100_000), os.write(2, b"\\xff" * 100_000)
    return np.float32(0.5)

ACTS = {
    "raises": lambda: 1 / 0,
    "exits": lambda: sys.exit(3),
    "dies": lambda: (print("so long"), os._exit(7)),
    "faults": lambda: ctypes.string_at(0),
    "asks": input,
    "forgets": lambda: None,
    "text": lambda: "0.5",
    "many": lambda: np.ones(3),
    "pair": lambda: (0.5, 0.9),
    "misnames": lambda: {"val_loss": 0.5},
    "percent": lambda: {"loss": 0.5, "accuracy": 93.0},
    "noisy": noisy,
    "nan": lambda: {"loss": float("nan"), "accuracy": float("nan")},
    "infinite": lambda: float("inf"),
}
"""
CAUSES = {
    "raises": "ZeroDivisionError: division by zero (my.py:14)",
    "exits": "train called sys.exit(3) (my.py:15)",
    "dies": "exited with status 7. It last printed:\nso long",
    "faults": "ended by SIGSEGV",
    "asks": "EOFError",
    "forgets": "train returned None as its loss",
    "text": "returned a value of type str as its loss",
    "many": "returned a value of type ndarray as its loss",
    "pair": "returned a value of type tuple as its loss",
    "misnames": "no `loss`, but ['val_loss']",
    "percent": "not a percentage",
}
SCRIPT = """
import time
import torch
from torch import nn

def fit(lr, width, seed):
    torch.manual_seed(seed)
    x = torch.randn(64, 4)
    model = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr)
    for _ in range(60):
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss

def train(config):
    return {"loss": fit(config["lr"], config["width"], config["seed"]), "target_loss": 0.5}
"""


def sweep(folder, **space):
    options = {"executor": "local", "progress": False, "report": False}
    return explorer.sweep({"lr": [0.1], "seeds": 1} | space, store=folder / "store", **options)


def trials(folder):
    return explorer.query(folder / "store", "SELECT * FROM trials")


@pytest.mark.slow
def test_a_function_with_no_torch_is_refined_compared_predicted_and_reported(tmp_path):
    (tmp_path / "my.py").write_text(QUADRATIC)
    space = {
        "train": f"{tmp_path}/my.py:train",
        "config": {"Stiffness": [1, 10]},
        "memory": [1, 4, 16],
        "lr": [1e-3, 1e-2],
        "refine": True,
        "seeds": {"min": 3, "max": 7},
    }
    result = sweep(tmp_path, **space)
    assert not result.errors
    for curve in result.sensitivity.rows(named=True):
        edge = 2 / curve["memory"] / curve["config_Stiffness"]
        assert math.log10(curve["edge_lr"] / edge) == approx(0, abs=0.06)
    assert set(result.verdicts["verdict"]) == {"equal within 0.3 decades"}
    assert set(result.verdicts["method_label_a"]) == {"train (Stiffness=1)"}
    assert not [name for name in trials(tmp_path).columns if name.startswith("training_s")]
    assert sweep(tmp_path, **space).ran == 0
    advice = explorer.predict(tmp_path / "store", 256, check=True)
    assert advice["check_learned"].to_list() == [True, True]
    assert explorer.status(tmp_path / "store")["completed"].item() <= result.planned
    page = explorer.report(tmp_path / "store", tmp_path / "page.html").read_text("utf-8")
    assert "train (Stiffness=10)" in page and "within 0.3 decades of" in page
    (tmp_path / "my.py").write_text(QUADRATIC.replace("range(100)", "range(99)"))
    assert explorer.dry_run(space, store=tmp_path / "store").stored == 0


@pytest.mark.slow
def test_a_bad_call_costs_its_own_trial_only(tmp_path, capfd):
    (tmp_path / "my.py").write_text(MISBEHAVING)
    acts = [*CAUSES, "noisy", "nan", "infinite"]
    sweep(tmp_path, train=f"{tmp_path}/my.py:train", config={"act": acts}, lr=[0.1, 0.5])
    rows = trials(tmp_path)
    assert rows.filter(lr=0.5)["loss"].to_list() == [2.0] * len(acts)
    found = {it["config_act"]: it for it in rows.filter(lr=0.1).rows(named=True)}
    for act, cause in CAUSES.items():
        assert found[act]["status"] == "failed" and cause in found[act]["error"]
    assert [found[act]["status"] for act in acts[-3:]] == ["completed", "diverged", "diverged"]
    assert len("".join(capfd.readouterr())) < 1000


@pytest.mark.slow
def test_a_trial_that_always_fails_does_not_stop_its_curve(tmp_path):
    def train(config):
        assert config["lr"] < 1 and (config["lr"], config["seed"]) != (0.01, 1)
        return {"loss": abs(math.log10(config["lr"]) + 2) / config["room"], "target_loss": 1}

    space = {"config": {"room": [0.45, 1.45]}, "refine": True, "seeds": {"min": 3, "max": 5}}
    result = sweep(tmp_path, train=train, lr=[0.01, 0.1], **space)
    assert result.sensitivity["basin_width"].to_list() == approx([0.9, 2.9], abs=0.11)
    assert result.verdicts["verdict"].item() == "b is wider" and result.errors


def test_no_trial_sees_what_another_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "offset.txt").write_text("10")
    (tmp_path / "helper.py").write_text("calls = []")
    (tmp_path / "my.py").write_text(
        "import random, helper\nstart = random.random()\n"
        "def train(config):\n    helper.calls.append(1)\n"
        "    return int(open('offset.txt').read()) * len(helper.calls) + start\n"
    )
    sweep(tmp_path, train="my.py:train", lr=[0.1, 0.2], seeds=2)
    by_seed = trials(tmp_path).select("seed", "loss").unique()
    assert by_seed.height == by_seed["loss"].n_unique() == 2 and by_seed["loss"].max() < 11


@pytest.mark.parametrize("source", ["yaml", "python"])
def test_config_arrives_as_it_was_written(tmp_path, source):
    (tmp_path / "my.py").write_text(
        "import json\ndef train(config):\n"
        f"    open({str(tmp_path / 'seen.json')!r}, 'w').write(json.dumps(config))\n    return 1\n"
    )
    given = {
        "d-Model": 64,
        "rate": 0.001,
        "bias": False,
        "label": "no",
        "pair": [1, 2.5],
        "x": None,
    }
    file = tmp_path / "my.yaml"
    file.write_text(
        "train: my.py:train\nlr: 0.1\nseeds: 1\nmemory: 8\n"
        "config: {d-Model: 64, rate: 1e-3, bias: false, label: no, pair: [[1, 2.5]], x: }"
    )
    space = file
    if source == "python":
        given["code"] = "007"
        space = {"train": f"{tmp_path}/my.py:train", "lr": 0.1, "seeds": 1, "memory": 8}
        space["config"] = given | {"pair": [given["pair"]]}
    explorer.sweep(
        space, overrides="config.Extra=2", store=tmp_path / "store", executor="local", report=False
    )
    expected = given | {"Extra": 2, "lr": 0.1, "seed": 0, "memory": 8, "device": "cpu"}
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert {k: repr(v) for k, v in seen.items()} == {k: repr(v) for k, v in expected.items()}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"train": lambda lr, width: 1}, "must take one argument"),
        ({"train": functools.partial(max, 1)}, "plain function"),
        ({"train": "my.py"}, "is not a function"),
        ({"train": {"steps": 3}}, "Did you mean 'training'"),
        ({"task": "copy"}, "this key would do nothing"),
        ({"config": {"lr": 1}}, "Explorer sets it"),
        ({"config": {"model": {"width": 2}}}, "a key of its own"),
        ({"train": None, "config": {"a": 1}}, "It is for your own function"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(InputError, match=words):
        load_space({"train": lambda config: 1, "lr": 0.1} | change)


@pytest.mark.slow
def test_a_pytorch_script_on_ray_is_killed_resumed_refined_and_reported(tmp_path):
    (tmp_path / "my.py").write_text(SCRIPT)
    (tmp_path / "my.yaml").write_text(
        "train: my.py:train\nconfig: {width: [8, 64]}\nlr: [0.01, 0.1]\nrefine: true\n"
    )
    process = commands.start(tmp_path, "sweep", "my.yaml")
    commands.wait_for(lambda: len(list(tmp_path.glob("runs/my/trials/*.parquet"))) > 3)
    family = commands.descendants(process)
    os.kill(process.pid, signal.SIGKILL)
    commands.finish(process)
    commands.wait_for(lambda: not any(map(commands.is_running, family)))
    assert explorer.status(tmp_path / "runs/my")["may_add"].item() > 0
    result = commands.run(tmp_path, "sweep", "my.yaml")
    assert result.returncode == 0, result.stderr
    assert "Scaling with width" in (tmp_path / "reports/my.html").read_text("utf-8")
    rows = explorer.query(tmp_path / "runs/my", "SELECT * FROM trials")
    assert rows.height == explorer.status(tmp_path / "runs/my")["planned"].item()
    assert {"grid", "refine"} == set(rows["role"]) and "diverged" in rows["status"]
    script = {}
    exec(SCRIPT, script)
    for row in rows.filter(lr=0.01).rows(named=True):
        assert row["loss"] == approx(script["fit"](0.01, row["config_width"], row["seed"]).item())


@pytest.mark.slow
def test_a_hung_call_times_out_once_and_leaves_no_process(tmp_path):
    (tmp_path / "my.py").write_text(
        "import os, time\ndef train(config):\n    if config['lr'] == 0.1:\n"
        "        print(os.getpid(), file=open('hung.txt', 'a'), flush=True)\n"
        "        time.sleep(1000)\n    return 1\n"
    )
    (tmp_path / "my.yaml").write_text("train: my.py:train\nlr: [0.1, 0.2, 0.3]\nseeds: 1\n")
    result = commands.run(tmp_path, "sweep", "my.yaml", "--pack-timeout", 20)
    assert result.returncode == 1 and "1 trial failed: It timed out" in result.stderr
    assert explorer.status(tmp_path / "runs/my")["completed"].item() == 2
    (pid,) = (tmp_path / "hung.txt").read_text().split()
    assert not psutil.pid_exists(int(pid)) or not commands.is_running(psutil.Process(int(pid)))


@pytest.mark.slow
def test_each_trial_has_a_fresh_process_and_its_own_seed(tmp_path):
    (tmp_path / "my.py").write_text(
        "import os, sys\n"
        "def train(config):\n"
        "    import numpy, random, torch\n"
        "    drawn = torch.rand(1).item() + numpy.random.rand() + random.random()\n"
        "    bits = torch.finfo(torch.zeros(1).dtype).bits\n"
        "    print(os.getcwd(), os.environ.get('LEFT'), torch.is_grad_enabled())\n"
        "    torch.set_default_dtype(torch.float64), torch.set_grad_enabled(False)\n"
        "    os.chdir('/'), os.environ.update(LEFT='1'), sys.stdout.close(), os.close(2)\n"
        "    return {'loss': bits, 'drawn': drawn}\n"
    )
    sweep(tmp_path, train="my.py:train", lr=[0.1, 0.2, 0.3], seeds=2)
    rows = trials(tmp_path)
    assert list(rows["loss"]) == [32] * 6
    assert rows.n_unique(["seed", "metric_drawn"]) == rows["metric_drawn"].n_unique() == 2
    assert {explorer.logs("store", key) for key in rows["trial_id"]} == {f"{tmp_path} None True\n"}


@pytest.mark.slow
def test_a_variable_set_before_an_import_reaches_the_library_in_every_trial(tmp_path):
    (tmp_path / "my.py").write_text(
        "import os\nos.environ['TORCH_ALLOW_TF32_CUBLAS_OVERRIDE'] = '1'\nimport sys\n"
        "was_there = 'torch' in sys.modules\nimport torch\ndef train(config): return 1 + was_there"
    )
    sweep(tmp_path, train="my.py:train", lr=[0.1, 0.2])
    assert list(trials(tmp_path)["loss"]) == [1, 1]


def test_a_function_logs_its_curve_and_resumes_from_its_folder(tmp_path, capsys):
    def train(config):
        checkpoint = explorer.trial_folder() / "step"
        first = int(checkpoint.read_text()) if checkpoint.exists() else 0
        for step in range(first + 1, 5):
            explorer.log(step, loss=1 / step, **{"val/ppl": step})
            checkpoint.write_text(str(step))
            assert step != 2, "preempted"

    with pytest.raises(AssertionError):
        train({})
    assert json.loads(capsys.readouterr().out.splitlines()[0]) == {
        "step": 1,
        "loss": 1,
        "val/ppl": 1,
    }
    assert sweep(tmp_path, train=train).errors and not sweep(tmp_path, train=train).errors
    assert trials(tmp_path)["loss", "metric_val_ppl"].row(0) == (0.25, 4)
    history = explorer.query("store", "SELECT step, metric_val_ppl FROM history")
    assert history.rows() == [(step, step) for step in range(1, 5)]
    explorer.compact("store")
    assert "AssertionError: preempted" in explorer.logs(
        "store", trials(tmp_path)["trial_id"].item()
    )
