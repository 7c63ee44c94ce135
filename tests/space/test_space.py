"""Search spaces as people write them, and the ids that they give."""

import numpy as np
import polars as pl
import pytest
import yaml

from explorer import InputError
from explorer.space import load_space
from tests.support.building import SPACE, curve_of, space_of, trials_of

CLEAN = """\
name: demo
task: copy
memory: [2, 8]
lr: [0.001, 0.01]
architecture:
  - lstm
  - {name: lru, hidden: 16}
optimizer: adam
seeds: 2
training:
  steps: 1000
"""


def read(folder, text, *overrides):
    file = folder / "space.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_space(file, overrides)


def ids(space):
    return sorted(trial.id for trial in trials_of(space))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "---\n# a comment\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("0.001", "1e-3").replace("0.01", "1.0E-02").replace("1000", "1e3"),
        CLEAN.replace("1000", "1_000").replace("[2, 8]", "[8.0, '2', 2]"),
        CLEAN.replace("lstm", "LSTM").replace("adam", "Adam").replace("lr:", "LR:"),
        CLEAN.replace("[0.001, 0.01]", "{min: 1e-3, max: 1e-2, per_decade: 1}"),
        CLEAN.replace("seeds: 2", "seeds: [1, 0]") + "  schedule: Cosine\n  batch-size: 16\n",
        CLEAN.replace("adam", "{name: adam, clip: none, label: no, betas: [[.9, .999]]}"),
        CLEAN.replace("- {name: lru,", "- &a {name: lru, hidden: 16}\n  - {<<: *a,"),
    ],
)
def test_files_as_people_save_them_give_the_same_trials(tmp_path, text):
    assert ids(read(tmp_path, text)) == ids(read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lstm", "lsmt", r":6: architecture\[0\]: .*Did you mean 'lstm'"),
        ("memory", "memroy", ":3: memroy: .*Did you mean 'memory'"),
        ("hidden", "hiden", r":7: architecture\[1\].hiden: .*Did you mean 'hidden'"),
        ("- lstm", "- {name: lstm, normalize: true}", ":6: .*lstm has no 'normalize'"),
        ("copy", "associative_recall", ":3: memory: 4 pairs .* Use a memory of 16 or more"),
        ("copy", "{name: associative_recall, pairs: 32}", ":2: task.pairs: .*Raise values to 33"),
        ("- lstm", "- {name: attention, heads: 3}", ":6: .*multiple of 6.*Try 36"),
        ("- lstm", "- {name: block_diagonal, hidden: 5}", "Try 6"),
        ("hidden: 16", "hidden: 16, parameters: 900", ":7: .*hidden, or parameters: not both"),
        ("memory: [2, 8]\n", "", "No memory is given"),
        ("seeds: 2", "probes: [sharpnes]", r":9: probes\[0\]: .*Did you mean 'sharpness'"),
        ("seeds: 2", "steps: 2", ":9: steps: .*set training.steps"),
        ("[2, 8]", "[2, 1,000]", r":3: memory\[2\]: .*Write thousands with no comma"),
        ("[2, 8]", "!!int 1e3", "Remove the tag"),
        ("- lstm", "- {name: lstm, chrono_max: 9}", "no effect unless init is chrono"),
        ("hidden: 16", "hidden:16", ":7: .*Put a space after the colon"),
        ("seeds: 2", "seeds: 2\nlr: 1", ":10: The key 'lr' is already on line 4"),
        ("0.001", "0", r":4: lr\[0\]: 0 is not allowed. It should be greater than 0"),
        ("0.01]", "-1e-2]", r":4: lr\[1\]: -0.01 is not allowed"),
        ("0.01]", ".nan]", r":4: lr\[1\]: '.nan' is not allowed"),
        ("0.01]", "inf]", r":4: lr\[1\]: inf is not allowed"),
        ("[0.001, 0.01]", "0,01", ":4: lr: .*Write decimals with a point"),
        ("[0.001, 0.01]", "{min: 1, max: 0.1}", ":4: lr.min: .*Swap them"),
        ("[0.001, 0.01]", "{min: 1}", ":4: lr: Add 'max'"),
        ("[2, 8]", "[]", ":3: memory: This list is empty"),
        ("16", "[]", r":7: architecture\[1\].hidden: This list is empty"),
        ("16", "1.5", ":7: .*1.5 is not allowed. It should be a valid integer"),
        ("16", "", ":7: .*There is no value here"),
        ("[2, 8]", "[2.5]", ":3: memory: copy cannot have a memory of 2.5"),
        ("seeds: 2", "seeds: 0", ":9: seeds: 0 is not allowed"),
        ("task: copy\n", "", "No task is given"),
        ("copy", "tokens", ":2: task: tokens needs 'path'"),
        ("copy", "{name: text, path: no.txt}", ":2: task.path: There is no file .*no.txt"),
        ("copy", "{name: text, path: space.yaml, held_out: 0.01}", "too few for a window of 2"),
        ("adam", "{name: adam, betas: [0.9, 0.99]}", r"as in betas: \[\[0.9, 0.999\]\]"),
        ("adam", "{name: adam, betas: [[0.9, 1]]}", "It should be less than 1"),
        ("adam", "[adam, {name: adam, label: b}]", "appears twice, under different labels"),
        ("adam", "{adam: {clip: 1}}", ":8: optimizer: Name one optimizer in each entry"),
        ("hidden: 16", "max_modulus: 0.8", "At memory 8, min_modulus is 0.875, above"),
        ("steps: 1000", "steps: 5\n  warmup: 6", ":12: training.warmup: .*Lower warmup"),
        ("name: demo", "name: ../up", ":1: name: The name becomes a folder"),
        ("  steps", "\tsteps", ":11: This is not valid YAML.*Indent with spaces"),
        ("seeds: 2", "seeds: 1e12", "The grid has 8,000,000,000,000 trials.*limit of 10,000,000"),
        ("[0.001, 0.01]", "{min: 1e-9, max: 1, per_decade: 1e9}", "over the limit"),
    ],
)
def test_bad_input_names_the_file_the_place_and_the_fix(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(tmp_path, CLEAN.replace(old, new))
    assert str(refusal.value).startswith(str(tmp_path / "space.yaml"))


@pytest.mark.parametrize("content", [b"", b"just words", b"- a\n- b", b"\xff\x00\x80", b"[" * 9999])
def test_a_file_that_is_no_search_space(tmp_path, content):
    with pytest.raises(InputError, match=r"space\.yaml"):
        read(tmp_path, content)


def test_a_range_has_both_ends_and_keeps_its_lrs_when_widened():
    narrow = space_of(lr={"min": 1e-4, "max": 0.3, "per_decade": 3}).lrs
    assert (narrow[0], narrow[3], narrow[-1], len(narrow)) == (1e-4, 1e-3, 0.3, 12)
    assert set(narrow[:-1]) < set(space_of(lr={"min": 1e-7, "max": 10, "per_decade": 6}).lrs)
    assert space_of(lr={"min": 1, "max": 1}).lrs == (1,)
    assert space_of(lr=np.logspace(-2, 0, 3), seeds=np.int64(2)).lrs == (0.01, 0.1, 1)


@pytest.mark.parametrize(
    ("override", "old", "new"),
    [
        ("training.steps=5", "1000", "5"),
        ("memory=[4]", "[2, 8]", "[4]"),
        ("optimizer.clip=[1, 2]", "adam", "{name: adam, clip: [1, 2]}"),
        ("optimizer.adam.clip=1", "adam", "{name: adam, clip: 1}"),
        ("architecture.lru.hidden=4", "16", "4"),
        ("architecture.0=gru", "lstm", "gru"),
        ("architecture.hidden=16", "- lstm", "- {name: lstm, hidden: 16}"),
    ],
)
def test_an_override_is_the_same_as_an_edit(tmp_path, override, old, new):
    assert ids(read(tmp_path, CLEAN, override)) == ids(read(tmp_path, CLEAN.replace(old, new)))


@pytest.mark.parametrize(
    "override",
    [
        "steps",
        "training.stesp=1",
        "lr=-1",
        "lr.max=1",
        "architecture.gru.hidden=1",
        "seeds.x=1",
        "optimizer.sgd.clip=1",
        "memory=[1",
    ],
)
def test_a_bad_override_is_blamed_and_not_the_file(tmp_path, override):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, CLEAN, override)
    assert str(refusal.value).startswith(f"--set {override}")


def test_python_values_are_taken_as_they_come():
    space = load_space(SPACE | {"lr": pl.Series([0.1, 0.2])}, {"training.steps": 5, "seeds": [3]})
    assert (space.lrs, space.seeds, space.trainings[0].steps) == ((0.1, 0.2), (3,), 5)
    with pytest.raises(InputError, match="over the limit"):
        space_of(seeds=range(10**12))


def test_the_declared_form_runs_the_same_trials(tmp_path):
    space = read(tmp_path, CLEAN, "optimizer.betas=[[0.8, 0.9]]", "architecture.layers=[1, 2]")
    assert ids(read(tmp_path, yaml.safe_dump(space.declared))) == ids(space)


def test_a_text_file_is_known_by_its_content(tmp_path):
    def curve_id(name, content):
        (tmp_path / name).write_bytes(content * 100)
        return next(read(tmp_path, CLEAN, f"task={{name: text, path: {name}}}").curves()).id

    assert curve_id("a.txt", b"one\ntwo\n") == curve_id("b.txt", b"one\r\ntwo\r\n")
    assert curve_id("a.txt", b"one\ntwo\n") != curve_id("a.txt", b"one\nTwo\n")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        curve_id("a.txt", "café\n".encode("latin-1"))


@pytest.mark.parametrize(
    "architecture", [{"name": "lstm", "norm": "batch"}, {"name": "lru", "block_norm": "batch"}]
)
def test_batch_norm_refuses_a_batch_of_one(architecture):
    with pytest.raises(InputError, match=r"norm: .*Raise training\.batch_size"):
        space_of(architecture=architecture, training={"batch_size": [1, 8]})


def test_a_task_with_no_memory_runs_once():
    assert [
        curve.memory for curve in space_of(task=["static", "copy"], memory=[1, 2]).curves()
    ] == [None, 1, 2]
    assert ids(space_of(task="static", memory=None)) == ids(space_of(task="static", memory=[1, 2]))


def test_a_linear_model_on_a_task_that_it_cannot_solve_is_pointed_out():
    assert "cannot solve adding" in space_of(task="adding").notes()[0]
    assert not space_of(task="adding", architecture={"name": "lru", "layers": 2}).notes()


def test_ids_never_change():
    """Stores are found by these. Raise a component's revision rather than edit one."""
    other = {
        "task": {"name": "copy", "items": 5},
        "architecture": {"name": "lstm", "hidden": 64, "init": "chrono"},
        "optimizer": {"name": "adamw", "betas": [[0.9, 0.99]], "clip": 1},
        "training": {"steps": 1000},
    }
    assert ids(load_space(SPACE)) + ids(space_of(**other)) == [
        "d65a3aeb6522565fc101",
        "de1d48e63c9b6e9e18a9",
    ]
    assert curve_of(memory=2).landscape_id == curve_of(memory=4).landscape_id
