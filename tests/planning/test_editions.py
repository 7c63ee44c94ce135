"""After an edit, old and new results are never pooled. Nothing else trains anything again."""

import os
import shutil

import pytest
from pytest import approx

import explorer
from explorer import ExplorerError
from explorer.custom.code.fingerprints import fingerprint
from tests.support.scripts import edit, enter, sweep, trials, write


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    enter(folder, monkeypatch)
    return folder


def function(body, top=""):
    return f"import importlib, os, runpy, subprocess, sys\n{top}\ndef train(config):\n    {body}"


def printing(expression):
    return f"import glob, sys\nprint('loss', {expression})"


RUN = "return float(subprocess.check_output({}).split()[-1])"
SRC = "sys.path.insert(0, os.path.join(os.path.dirname(__file__), 'src'))"
# The project, with the number 0.25 in the file that will be edited; that file; and any command.
WAYS = {
    "its own file": ({"f.py": function("return 0.25")}, "f.py"),
    "an import": ({"f.py": function("return m.X", "import m"), "m.py": "X = 0.25"}, "m.py"),
    "sys.path": (
        {"f.py": function("return sp.X", f"{SRC}\nimport sp"), "src/sp.py": "X = 0.25"},
        "src/sp.py",
    ),
    "a late import": ({"f.py": function("import m; return m.X"), "m.py": "X = 0.25"}, "m.py"),
    "a computed import": (
        {"f.py": function("return importlib.import_module('a.' + 'b').X"), "a/b.py": "X = 0.25"},
        "a/b.py",
    ),
    "runpy": ({"f.py": function("return runpy.run_path('c.py')['X']"), "c.py": "X = 0.25"}, "c.py"),
    "a file read at import": (
        {"f.py": function("return X", "X = float(open('c.yaml').read())"), "c.yaml": "0.25"},
        "c.yaml",
    ),
    "data outside": (
        {"f.py": function("return float(open('../data/x.txt').read())"), "../data/x.txt": "0.25"},
        "../data/x.txt",
    ),
    "a subprocess": (
        {"f.py": function(RUN.format("[sys.executable, 's.py']")), "s.py": printing(0.25)},
        "s.py",
    ),
    "a subprocess with its own variables": (
        {
            "f.py": function(RUN.format("[sys.executable, 's.py'], env={}")),
            "s.py": "import m",
            "m.py": printing(0.25),
        },
        "m.py",
    ),
    "a shell": (
        {"f.py": function(RUN.format("'cat c.cfg', shell=True")), "c.cfg": "0.25"},
        "c.cfg",
    ),
    "a hidden folder": (
        {"f.py": function("return float(open('.c/x').read())"), ".c/x": "0.25"},
        ".c/x",
    ),
    "a command": ({"s.py": printing(0.25)}, "s.py", "python s.py {lr}"),
    "a module": (
        {"p/m.py": "from . import n", "p/n.py": printing(0.25)},
        "p/n.py",
        "python -m p.m {lr}",
    ),
    "an isolated Python": (
        {"s.py": printing("open('x').read()"), "x": "0.25"},
        "x",
        "python -I s.py {lr}",
    ),
    "a shell script": (
        {"s.sh": "echo loss $(cat d/x.json)", "d/x.json": "0.25"},
        "d/x.json",
        "sh s.sh {lr}",
    ),
    "a reader in compiled code": (
        {"s.py": printing("__import__('polars').read_csv('x.csv').item()"), "x.csv": "x\n0.25"},
        "x.csv",
        "python s.py {lr}",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_an_edit_is_named_and_trains_again_and_undoing_it_does_not(project, way, caplog):
    files, name, *line = WAYS[way]
    write(project, files)
    space = {"command": line[0]} if line else {"train": "f.py:train"}
    assert not sweep(**space).errors
    is_unobserved = any(word in way for word in ("shell", "own variables", "isolated", "compiled"))
    assert ("cannot be observed" in caplog.text) == is_unobserved
    assert sweep(**space).ran == 0
    edit(project / name, "0.25", "0.125")
    result = sweep(**space, lr=[0.1, 1])
    assert f"{name} changed since" in caplog.text
    assert result.ran == 2 and result.sensitivity["best_loss"].item() == 0.125
    assert trials().group_by("curve_id").agg("loss")["loss"].list.n_unique().to_list() == [1, 1]
    assert explorer.query("store", "SELECT method_label FROM sensitivity").n_unique() == 2
    edit(project / name, "0.125", "0.25")
    result = sweep(**space)
    assert result.ran == 0 and result.sensitivity["best_loss"].item() == 0.25


def test_unused_files_and_the_trials_own_retrain_nothing(project):
    body = """
        import json, os
        def train(config):
            if not os.path.exists("cache.json"):
                json.dump(os.getpid(), open("cache.tmp", "w"))
                os.rename("cache.tmp", "cache.json")
            json.load(open("cache.json"))
            print(config, file=open("used.yaml", "w"))
            return len(open("used.yaml").read())
        def plot():
            import plots
        if __name__ == "__main__":
            import launcher
    """
    write(project, {"f.py": body, "plots.py": "", "launcher.py": "", "other.yaml": ""})
    assert not sweep(train="f.py:train", lr=[0.1, 0.2]).errors
    write(
        project,
        dict.fromkeys(["plots.py", "launcher.py", "other.yaml", "used.yaml", "cache.json"], "1"),
    )
    assert sweep(train="f.py:train", lr=[0.1, 0.2, 0.3]).ran == 1
    moved = shutil.copytree(project, project.with_name("moved"))
    os.chdir(moved)
    assert sweep(train="f.py:train", lr=[0.1, 0.2, 0.3]).ran == 0


def test_a_shell_scripts_outputs_and_its_search_space_retrain_nothing(project):
    space = "command: sh s.sh {lr}\nseeds: 1\nlr: [1, 2]"
    write(
        project,
        {
            "s.sh": "echo $$ > last.json; echo $$ > $1.csv; echo loss 1",
            "s.yaml": space,
            "last.json": "",
        },
    )
    options = {"executor": "local", "report": False, "progress": False}
    assert not explorer.sweep("s.yaml", **options).errors
    write(project, {"s.yaml": space.replace("2]", "2, 3]"), "README.md": "new", "last.json": "2"})
    assert explorer.sweep("s.yaml", **options).ran == 1
    (project / "1.0.csv").unlink()
    assert explorer.sweep("s.yaml", **options).ran == 0


def test_a_setting_that_appears_and_a_shard_that_is_added_train_again(project):
    body = """
        import glob
        try:
            extra = float(open("local.yaml").read())
        except FileNotFoundError:
            extra = 0
        print("loss", extra + sum(int(open(name).read()) for name in glob.glob("data/*.txt")))
    """
    write(project, {"s.py": body} | {f"data/{index}.txt": "1" for index in range(300)})
    for files, loss in (({}, 300), ({"local.yaml": "0.5"}, 300.5), ({"data/new.txt": "1"}, 301.5)):
        write(project, files)
        assert sweep(command="python s.py {lr}").sensitivity["best_loss"].item() == loss
    assert trials()["files_read"].str.len_bytes().max() < 5000


@pytest.mark.parametrize(
    ("line", "body", "name"),
    [
        ("python s.py {lr}", "os.path.exists('o.yaml')", "o.yaml"),
        ("python s.py {lr}", "pathlib.Path('o.json').is_file()", "o.json"),
        ("python s.py {lr}", "glob.glob('conf/*.yaml')", "conf/b.yaml"),
        ("python s.py {lr}", "list(pathlib.Path('conf').rglob('*.yaml'))", "conf/a/b.yaml"),
        ("python -I s.py {lr}", "os.path.exists('local.sh')", "local.sh"),
    ],
)
def test_a_file_that_was_looked_for_counts_once_it_is_there(project, line, body, name):
    write(
        project,
        {"s.py": f"import glob, os, pathlib\nprint('loss', 1 + bool({body}))", "conf/x": ""},
    )
    assert sweep(command=line).sensitivity["best_loss"].item() == 1
    write(project, {name: ""})
    assert sweep(command=line).sensitivity["best_loss"].item() == 2


def test_a_failure_after_a_file_has_appeared_does_not_revive_the_old_edition(project):
    write(project, {"s.sh": "X=1; if [ -f local.sh ]; then . ./local.sh; fi; echo loss $X"})
    sweep(command="sh s.sh {lr}")
    write(project, {"local.sh": "exit 1"})
    assert sweep(command="sh s.sh {lr}").errors and sweep(command="sh s.sh {lr}").errors


def test_settings_that_a_script_saves_again_still_count(project):
    body = (
        "import json\nc = json.load(open('c.json'))\njson.dump(c | {'d': 0}, open('c.json', 'w'))"
    )
    write(project, {"s.py": f"{body}\nprint('loss', c['s'])", "c.json": '{"s": 1}'})
    assert [sweep(command="python s.py {lr}", lr=[1, 2]).ran for _ in range(2)] == [2, 0]
    edit(project / "c.json", "1", "7")
    assert sweep(command="python s.py {lr}").sensitivity["best_loss"].item() == 7


OUTPUTS = {
    "unread settings": "mkdir -p out; echo $1 > out/config.yaml; echo loss 1",
    "generated settings": "echo $1 > run.yaml; python t.py run.yaml",
    "temporary settings": "f=$(mktemp ../XXXX.yaml); echo $1 > $f; python t.py $f; rm $f",
    "a checkpoint": "echo $1 > model.bin; python t.py model.bin",
}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_what_is_written_unobserved_neither_stops_a_sweep_nor_retrains_it(project, kind):
    write(
        project,
        {"s.sh": f"sleep 0.02; {OUTPUTS[kind]}", "t.py": printing("open(sys.argv[1]).read()")},
    )
    runs = [sweep(command="sh s.sh {lr}", lr=lrs) for lrs in ([1, 2, 3], [1, 2, 3, 4], [1, 4])]
    assert [(run.ran, run.errors) for run in runs] == [(3, {}), (1, {}), (0, {})]


def test_a_large_file_is_sampled_from_end_to_end(project):
    with (project / "big.bin").open("wb") as file:
        file.truncate(1 << 32)
    seen = {fingerprint("big.bin")}
    for place in (0, 1 << 31, (1 << 32) - (1 << 24), 1 << 32):
        with (project / "big.bin").open("r+b") as file:
            file.seek(place)
            file.write(b"x" * (1 << 24) if place else b"x")
        seen.add(fingerprint("big.bin"))
    assert len(seen) == 5


def test_an_edit_during_a_sweep_stops_it_and_keeps_what_was_trained(project, monkeypatch):
    from explorer.execution import rows

    write(project, {"s.py": printing("open('c.yaml').read()"), "c.yaml": "1"})
    train = rows.train_to_rows

    def editing_afterwards(*job):
        found = train(*job)
        write(project, {"c.yaml": "2"})
        return found

    with (
        monkeypatch.context() as patch,
        pytest.raises(ExplorerError, match=r"c\.yaml changed during"),
    ):
        patch.setattr(rows, "train_to_rows", editing_afterwards)
        sweep(command="python s.py {lr}", lr=[1, 2, 3])
    assert trials()["status", "loss"].rows() == [("completed", 1), ("failed", None)]
    write(project, {"c.yaml": "1"})
    assert sweep(command="python s.py {lr}", lr=[1, 2, 3]).ran == 2
    assert list(trials()["loss"]) == [1, 1, 1]


@pytest.mark.parametrize("line", ["python s.py {lr} {folder}", "python -I s.py {lr} {folder}"])
def test_a_checkpoint_from_before_an_edit_is_not_resumed(project, line):
    body = """
        import pathlib, sys
        if not (checkpoint := pathlib.Path(sys.argv[2], "state")).exists():
            checkpoint.write_text(open("c.yaml").read())
            sys.exit("preempted")
        print("loss", checkpoint.read_text())
    """
    write(project, {"s.py": body, "c.yaml": "1"})
    assert sweep(command=line).errors
    write(project, {"c.yaml": "2"})
    assert sweep(command=line).errors and not sweep(command=line).errors
    assert trials()["loss"].item() == 2
    assert [file.read_text() for file in project.glob("store/*/*.outdated-*/state")] == ["1"]


def test_stores_from_before_and_after_an_edit_are_read_apart(project):
    write(
        project,
        {"s.py": printing("open('c.yaml').read()") + "\nprint('step 1 x 2')", "c.yaml": "1"},
    )
    sweep("a", command="python s.py {lr}")
    sweep("same", command="python s.py {lr}", lr=[0.1, 0.2])
    write(project, {"c.yaml": "2"})
    sweep("b", command="python s.py {lr}", lr=[0.1, 0.3])
    stores = ["a", "b", "same"]
    found = explorer.query(stores, "SELECT best_loss, lrs, method_label FROM sensitivity")
    assert sorted(found["best_loss", "lrs"].rows()) == [(1, 2), (2, 2)]
    assert found["method_label"].n_unique() == 2
    assert explorer.query(stores, "SELECT count(*) FROM history").item() == 4
    assert explorer.report(stores, "page.html").exists()


def test_two_copies_of_a_file_beside_different_settings_are_two_methods(project):
    same = function("return float(open(os.path.dirname(__file__) + '/c.yaml').read())")
    write(project, {"a/f.py": same, "a/c.yaml": "1", "b/f.py": same, "b/c.yaml": "2"})
    sweep(train=["a/f.py:train", "b/f.py:train"])
    assert sorted(trials()["loss"]) == [1, 2]


CLASSES = {
    "model.py": """
        import functools, sys, torch
        GAIN = float(open("gain.yaml").read())
        sys.path.append("src")
        @functools.cache
        def offset():
            import late, later
            return late.X + later.X + float(open("offset.json").read())
        class Model(torch.nn.Linear):
            def __init__(self, input_size, output_size):
                super().__init__(input_size, output_size)
            def forward(self, x):
                return 0 * super().forward(x) + GAIN + offset()
    """,
    "task.py": """
        import numpy as np
        class Constant:
            baseline = 1.0
            def __init__(self):
                self.level = np.loadtxt("level.txt")
            def sample(self, rng, count):
                return np.zeros((count, 2, 1)), np.full((count, 1, 1), self.level)
    """,
    "gain.yaml": "1",
    "offset.json": "0",
    "late.py": "X = 0",
    "src/later.py": "X = 0",
    "level.txt": "3",
}


@pytest.mark.slow
def test_what_a_class_reads_retrains_that_class_alone(project, caplog):
    write(project, CLASSES)
    space = {"task": "task.py:Constant", "optimizer": "sgd", "training": {"steps": 2}}
    space["architecture"] = ["model.py:Model", "gru"]
    for files, ran, loss in (
        ({}, 2, 4),
        ({"gain.yaml": "2"}, 1, 1),
        ({"level.txt": "7"}, 2, 25),
        ({"offset.json": "1"}, 1, 16),
        ({"late.py": "X = 1"}, 1, 9),
        ({"src/later.py": "X = -2"}, 1, 25),
        ({}, 0, 25),
    ):
        write(project, files)
        result = sweep(**space)
        assert result.ran == ran and all(f"{name} changed" in caplog.text for name in files)
        assert result.sensitivity.filter(architecture="Model")["best_loss"].item() == approx(loss)
    latest = trials().filter(architecture="Model")["trial_id"][-1]
    assert explorer.replay("store", latest).history["loss"][-1] == approx(25)
