"""`command:` scripts, in real processes."""

import base64
import gzip
import json
import os
import re
import signal
from unittest.mock import patch

import psutil
import pytest
from pytest import approx

import explorer
from explorer import InputError
from explorer.execution.resources import Resources
from explorer.space import load_space
from tests.support import browser, commands
from tests.support.scripts import edit, sweep, trials, write

ECHO = "import json, sys\nprint(json.dumps(sys.argv[1:]))\nprint('loss 1')"
# Each takes 40 steps of gradient descent on k·w²/2, with a checkpoint at every tenth. While the
# file `hold` exists, it waits after step 20. Its folder counts the steps that it really took.
LOOP = """
import json, os, time

def fit(lr, seed, k, out, say):
    checkpoint = os.path.join(out, "checkpoint.json")
    first, w = json.load(open(checkpoint)) if os.path.exists(checkpoint) else (0, 1 + seed / 10)
    for step in range(first + 1, 41):
        w -= lr * k * w
        print(step, file=open(os.path.join(out, "taken.txt"), "a"))
        if step % 10 == 0:
            say(step, w)
            json.dump([step, w], open(checkpoint, "w"))
        while step == 20 and os.path.exists(os.path.join(os.path.dirname(__file__), "hold")):
            time.sleep(0.05)
"""
ARGPARSE = {
    "train.py": """
        import argparse
        from loop import fit
        parser = argparse.ArgumentParser()
        for flag, kind in (("learning_rate", float), ("seed", int), ("out_dir", str)):
            parser.add_argument(f"--{flag}", type=kind)
        parser.add_argument("config")
        flags = parser.parse_args()
        exec(open(flags.config).read())
        print("token: hunter2")
        def say(step, w):
            print(f"iter {step}: loss {3 * w * w}, time 1.5ms, norm {abs(w)}")
            print(f"step {step}: train loss {2 * w * w}, val loss {w * w}")
        fit(flags.learning_rate, flags.seed, k, flags.out_dir, say)
    """,
    "conf/small.py": "k = 1.0",
    "my.yaml": """
        command: python train.py conf/small.py --learning_rate={lr} --seed={seed} --out_dir={folder}
        read: {loss: val loss, train_loss: train loss}
        lr: [0.01, 0.1]
        seeds: 2
    """,
}
HYDRA = {
    "train.py": """
        import logging, hydra
        from loop import fit

        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(cfg):
            def say(step, w):
                logging.info(f"step={step} train_loss={2 * w * w} loss={w * w} norm={abs(w)}")
            logging.info("token: hunter2")
            fit(cfg.optim.lr, cfg.seed, cfg.model.k, cfg.out, say)

        main()
    """,
    "conf/config.yaml": "defaults: [_self_, {model: small}]\noptim: {lr: 1}\nseed: 0\nout: .",
    "conf/model/small.yaml": "k: 1.0",
    "conf/model/large.yaml": "k: 9.0",
    "my.yaml": """
        command: "python train.py optim.lr={lr} seed={seed} out={folder} hydra.job.chdir=true"
        lr: [0.01, 0.1]
        seeds: 2
    """,
}


def expected(row, k, step=40):
    return ((1 + row["seed"] / 10) * (1 - row["lr"] * k) ** step) ** 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("project", "setting"), [(ARGPARSE, "conf/small.py"), (HYDRA, "conf/model/small.yaml")]
)
def test_a_script_on_ray_is_killed_resumed_edited_and_reported(tmp_path, project, setting):
    write(tmp_path, project | {"loop.py": LOOP, "hold": ""})
    folders = tmp_path / "runs/my/trial_folders"
    process = commands.start(tmp_path, "sweep", "my.yaml")

    def held():
        return [file for file in folders.glob("*/checkpoint.json") if "[20," in file.read_text()]

    commands.wait_for(held)
    os.kill(process.pid, signal.SIGKILL)
    commands.finish(process)
    commands.wait_for(lambda: not running_in(tmp_path))
    (tmp_path / "hold").unlink()
    result = commands.run(tmp_path, "sweep", "my.yaml")
    assert result.returncode == 0 and "Note" not in result.stderr, result.stderr
    assert [len(file.read_text().split()) for file in folders.glob("*/taken.txt")] == [40] * 4
    for row in (first := trials("runs/my")).rows(named=True):
        assert row["loss"] == approx(expected(row, 1.0))
        sql = f"SELECT step, loss, metric_norm FROM history WHERE trial_id = '{row['trial_id']}'"
        steps, losses, norms = explorer.query("runs/my", sql)
        assert list(steps) == [10, 20, 30, 40]
        assert list(losses) == approx([expected(row, 1.0, step) for step in steps], rel=1e-6)
        assert list(norms**2) == approx(list(losses), rel=1e-6)
    assert "hunter2" in commands.run(tmp_path, "logs", "runs/my", row["trial_id"][:8]).stdout

    write(tmp_path, {"conf/model/large.yaml": "k: 7.0", "plot.py": ""})
    assert explorer.dry_run("my.yaml").missing == 0
    edit(tmp_path / setting, "1.0", "2.0")
    result = commands.run(tmp_path, "sweep", "my.yaml")
    assert f"Note: {setting} changed since train.py" in result.stderr
    later = trials("runs/my")[len(first) :]
    assert list(later["loss"]) == approx([expected(row, 2.0) for row in later.rows(named=True)])
    assert len(later) == 4 and set(later["curve_id"]).isdisjoint(first["curve_id"])
    with (
        browser.chromium() as chromium,
        browser.opened(chromium, tmp_path / "reports/my.html") as visit,
    ):
        page = visit.page
        page.locator("[data-name$=heat_map] .mark-rect > path[role=button]").first.click(force=True)
        for metric in ("loss", "held-out loss", "norm"):
            page.select_option("#training select", label=metric)
            page.wait_for_selector(f"#training .role-axis-title text:text-is('{metric}')")
            assert page.locator("#training .mark-line path").count() == 2
        assert visit.complaints == []


def running_in(folder):
    found = []
    for process in psutil.process_iter(["cwd"]):
        is_there = str(process.info["cwd"]).startswith(str(folder))
        found += [process] * (is_there and process.pid != os.getpid())
    return list(filter(commands.is_running, found))


def test_each_value_is_one_argument_and_no_shell_sees_it(tmp_path):
    write(tmp_path, {"echo.py": ECHO})
    texts = ["a b; $(touch x)", "", "{lr} '\"\n*", "-é"]
    config = {"text": texts, "flag": False, "sizes": [[1, 2]]}
    line = "python echo.py {text} '--lr {lr}' {flag} s={sizes} {{lr}} ${HOME} {a:1}"
    assert not sweep(command=line, config=config).errors
    for row in trials().rows(named=True):
        seen = json.loads(explorer.logs("store", row["trial_id"]).splitlines()[0])
        assert seen == [
            row["config_text"],
            "--lr 0.1",
            "False",
            "s=[1,2]",
            "{lr}",
            "${HOME}",
            "{a:1}",
        ]
    assert sorted(trials()["config_text"]) == sorted(texts) and not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("print('step 1 loss 2'); print('loss 0.5', end='')", "completed", None),
        ("print('step 4 loss nan'); assert False", "diverged", None),
        ("print('loss 1'); print('step 9 train_loss inf')", "diverged", None),
        ("print('loss 1'); raise KeyError('wd')", "failed", "(?s)status 1.*line 1.*KeyError: 'wd'"),
        ("print('Final val loss: 1')", "failed", "read: {loss: final_val_loss}"),
        ("import os; print('loss 1'); os.kill(os.getpid(), 9)", "failed", "SIGKILL.*memory"),
        ("print({'loss': '0', 'grad_norm': 'nan'})", "diverged", None),
        ("print('step 1 loss 2'); print('eval_loss nan')", "diverged", None),
        ("print('step 1 loss nan'); print('Best: loss 2')", "diverged", None),
        ("print('step 1 loss inf'); print('step 2 loss 0.5')", "completed", None),
        ("import warnings; print('loss 0.5')\nloss = 0; warnings.warn('x')", "completed", None),
        ("input()", "failed", "EOFError"),
    ],
)
def test_how_a_script_ends(tmp_path, body, status, words):
    write(tmp_path, {"t.py": body})
    sweep(command="python t.py {lr}")
    (row,) = trials().rows(named=True)
    assert row["status"] == status and (words is None or re.search(words, row["error"]))
    assert row["loss"] == (0.5 if status == "completed" else None)


def test_a_crash_behind_a_pipe_is_a_failure(tmp_path):
    write(tmp_path, {"t.py": "print('step 2 loss 1'); 1 / 0", "s.sh": "python t.py 2>&1 | tee log"})
    assert "ZeroDivisionError" in next(iter(sweep(command="sh s.sh {lr}").errors))


def test_a_loss_from_a_run_that_did_not_finish_is_no_result(tmp_path):
    for body in ("print('step 2 loss 1'); exit(1)", "print('It exists already.')"):
        write(tmp_path, {"t.py": "import os\nexec(os.environ['BODY'])"})
        with patch.dict(os.environ, BODY=body):
            (error,) = sweep(command="python t.py {lr}").errors
    assert "its earlier run did not finish" in error


def test_a_program_that_is_not_there_is_named():
    assert "Cannot start no-such-program" in next(
        iter(sweep(command="no-such-program {lr}").errors)
    )


def test_nothing_that_a_script_printed_is_in_its_report(tmp_path):
    body = """
        import sys
        print("pin 987654321 key=hunter2, loss 1")
        print("step 1 loss 1 | session hf_hunter2hunter2 ttl 3600")
        sys.exit(sys.argv[1] != "0.1")
    """
    write(tmp_path, {"t.py": body})
    result = sweep(command="python t.py {lr}", lr=[0.1, 0.2], options={"report": "page.html"})
    assert "hunter2" in next(iter(result.errors))
    page = result.report.read_text("utf-8")
    packed = [
        gzip.decompress(base64.b64decode(text)) for text in re.findall(r'"(H4sI[^"]+)"', page)
    ]
    assert any(b"trial_id" in data for data in packed)
    for data in (page.encode(), *packed):
        assert not re.search(rb"hunter2|987654321|" + re.escape(bytes(tmp_path)), data)


@pytest.mark.slow
def test_a_command_is_tuned_refined_given_more_seeds_and_predicted(tmp_path):
    body = """
        import math, os, sys
        lr, wd, memory, seed, penalty = map(float, [*sys.argv[1:], os.environ["PENALTY"]])
        assert wd < 1, "that setting always fails"
        miss = math.log10(lr * memory) ** 2 + (wd != 0.1) + penalty + seed % 7 / 1000
        print(f"initial_loss 50 target_loss 1.5 loss {miss}")
    """
    write(tmp_path, {"t.py": body})
    space = {
        "command": "PENALTY={penalty} python t.py {lr} {optim.WD} {memory} {seed}",
        "config": {"penalty": [0, 1]},
        "memory": [10, 100, 1000],
        "lr": [0.001, 0.01, 0.1],
        "tune": {"rounds": 3, "seeds": 1, "ranges": {"optim.WD": [0.01, 0.1, 5]}},
        "refine": {"resolution": 0.3},
        "seeds": {"min": 3, "max": 5},
    }
    result = sweep(**space)
    curves = result.sensitivity.sort("config_penalty", "memory")
    assert list(curves["optimizer_optim.WD"]) == [0.1] * 6
    assert list(curves["best_loss"]) == approx([0, 0, 0, 1, 1, 1], abs=0.01)
    assert list(curves["basin_width"]) == approx([2 * 1.5**0.5] * 3 + [2 * 0.5**0.5] * 3, abs=0.2)
    assert {"tune", "confirm", "refine", "seeds"} == set(trials()["role"])
    assert sweep(**space).ran == 0
    advice = explorer.predict("store", 10_000, check=True)
    assert list(advice["lr"]) == approx([1e-4] * 2, rel=0.5) and advice["check_learned"].all()


FAMILY = """
import os, signal, subprocess, time

def train(config):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sleep", "600"])
    subprocess.run(["sh", "-c", "env -i sleep 600 &"], start_new_session=True)
    print("waiting", file=open("begun", "w"))
    print("still here")
    time.sleep(600)

if __name__ == "__main__":
    train({})
"""


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["local", "ray"])
@pytest.mark.parametrize(
    ("key", "end"),
    [
        ("train: f.py:train", "timeout"),
        ("command: python f.py {lr}", signal.SIGINT),
        ("train: f.py:train", signal.SIGTERM),
        ("command: python f.py {lr}", signal.SIGKILL),
    ],
)
def test_no_child_outlives_its_trial(tmp_path, executor, key, end):
    write(tmp_path, {"f.py": FAMILY, "s.yaml": f"{key}\nlr: 0.1\nseeds: 1"})
    flags = ["--pack-timeout", 4] * (end == "timeout")
    process = commands.start(tmp_path, "sweep", "s.yaml", "--executor", executor, *flags)
    commands.wait_for((tmp_path / "begun").exists)
    commands.wait_for(
        lambda: [child.name() for child in running_in(tmp_path)].count("sleep") == 2, 30
    )
    if end != "timeout":
        os.kill(process.pid, end)
    result = commands.finish(process)
    commands.wait_for(lambda: not running_in(tmp_path), 60)
    if end == "timeout":
        assert "1 trial failed: It timed out" in result.stderr
        assert explorer.logs("runs/s", trials("runs/s")["trial_id"].item()) == "still here\n"


@pytest.mark.slow
def test_a_trial_may_take_several_cores(tmp_path):
    body = """
        import os, time
        os.mkdir("busy"), time.sleep(1), os.rmdir("busy")
        print("loss", os.environ["OMP_NUM_THREADS"])
    """
    write(tmp_path, {"t.py": body, "s.yaml": "command: python t.py {lr}\nlr: [1, 2, 3]\nseeds: 1"})
    cores = len(os.sched_getaffinity(0))
    result = commands.run(tmp_path, "sweep", "s.yaml", "--cores-per-worker", cores, "--no-report")
    assert result.returncode == 0 and list(trials("runs/s")["loss"]) == [cores] * 3
    result = commands.run(tmp_path, "sweep", "s.yaml", "runs/t", "--cores-per-worker", cores + 1)
    assert result.returncode == 2 and f"needs {cores + 1} CPU cores" in result.stderr


def test_a_node_holds_as_many_trials_as_its_cores_and_gpus_allow():
    node, asked = {"CPU": 16, "GPU": 8}, {"for_scripts": True, "gpus_per_worker": 3}
    assert Resources(**asked).slots("cuda", node) == 2
    assert Resources(**asked, cores_per_worker=12).slots("cuda", node) == 1
    assert Resources(**asked, cores_per_worker=5).slots("cpu", node) == 3
    for options in ({"gpus_per_worker": 2}, {"cores_per_worker": 2}):
        with pytest.raises(InputError, match="`train` or"):
            Resources(**options)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"command": "python t.py"}, "never get its lr"),
        ({"seeds": 3}, "never get its seed"),
        ({"memory": 8}, "never get its memory"),
        ({"tune": {"ranges": {"wd": [0, 1]}}}, "never get its wd"),
        ({"config": {"width": 3}}, "No command has {width}"),
        ({"command": "t {lr} {widht}", "config": {"width": 3}}, "Did you mean 'width'"),
        ({"command": "t {lr} {memory}"}, "Nothing sets {memory}"),
        ({"command": "t {lr} > log.txt"}, "No shell runs"),
        ({"command": "cd src && t {lr}"}, "No shell runs"),
        ({"command": "bash -lc 't {lr}'"}, "would run the values"),
        ({"command": "t '{lr}"}, "No closing quotation"),
        ({"command": {"lr": None}}, "in quotes"),
        ({"command": "WANDB_API_KEY=0123456789abcdef t {lr}"}, "looks like a secret"),
        ({"train": "t.py:f"}, "not both"),
        ({"read": {"loss": ["a"]}}, "words that stand before"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(InputError, match=words):
        load_space({"command": "t {lr}", "lr": 0.1, "seeds": 1} | change)
