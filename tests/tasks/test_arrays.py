"""The user's own labelled sequences."""

import io
import math
import tracemalloc

import numpy as np
import pytest

import explorer
from explorer import InputError
from explorer.tasks import build_task
from tests.support.building import SPACE, space_of, train

RNG = np.random.default_rng(0)
LABELS = np.repeat([3, 7], 200)  # sorted, as files often are
LENGTHS = RNG.integers(2, 7, 400)
INPUTS = RNG.integers(0, 100, (400, 6)).astype(np.uint8)
INPUTS[np.arange(400), LENGTHS - 1] = np.where(LABELS == 3, 0, 255)
CLEAN = {"inputs": INPUTS, "labels": LABELS, "lengths": LENGTHS}


def saved(folder, save=np.savez, **changes):
    save(folder / "data.npz", **{name: a for name, a in (CLEAN | changes).items() if a is not None})
    return {"name": "arrays", "path": folder / "data.npz"}


def posed(task, memory=3):
    space = space_of(task=task, memory=memory)
    return build_task(space.tasks[0], memory, 0, space.files)


def test_the_label_is_due_after_the_sequence_and_its_noise(tmp_path):
    task = posed(saved(tmp_path) | {"standardize": False, "held_out": 0.25})
    inputs, answers = task.held_out(0, 256)
    assert inputs.shape == (100, 9, 1) and ((answers >= 0).sum(1) == 1).all()
    due = 9 - task.scored + answers.argmax(1)
    assert (inputs[np.arange(100), due - 3, 0] == 255 * answers.max(1)).all()
    assert inputs[np.arange(100), due, 0].std() == pytest.approx(1, abs=0.2)
    assert task.baseline == pytest.approx(math.log(2), abs=0.03)
    assert not set(task.data.training) & set(task.data.testing)


def test_features_are_standardised_without_the_padding(tmp_path):
    task = posed(saved(tmp_path), 0)
    inputs, answers = task.sample(np.random.default_rng(0), 20_000)
    own = inputs[np.arange(6) <= (6 - task.scored + answers.argmax(1))[:, None]]
    assert (own.mean(), own.std()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize("piece", [1, 50, 10_000])
def test_the_bytes_that_name_a_trial_are_numpys_own(tmp_path, monkeypatch, piece):
    monkeypatch.setattr("explorer.catalog.npz._PIECE", piece)
    padded = np.where(np.arange(6) < LENGTHS[:, None], INPUTS, 0)[..., None]
    expected = io.BytesIO()
    for array in (padded.astype(np.float32), (LABELS == 7).astype(np.int64), LENGTHS):
        np.save(expected, array)
    assert list(space_of(task=saved(tmp_path)).files.values()) == [expected.getvalue()]
    with pytest.raises(InputError, match="Sequence 123 holds NaN"):
        space_of(
            task=saved(tmp_path, inputs=np.where(np.arange(400)[:, None] == 123, np.nan, INPUTS))
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reading_holds_two_copies_of_the_data_and_posing_adds_none(tmp_path, dtype):
    inputs = np.ones((400, 60_000), dtype)
    task = saved(tmp_path, inputs=inputs, lengths=None)
    tracemalloc.start()
    try:
        space = space_of(task=task)
        held, reading = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        build_task(space.tasks[0], 3, 0, space.files)
        posing = tracemalloc.get_traced_memory()[1] - held
    finally:
        tracemalloc.stop()
    assert reading < inputs.nbytes + 1.15 * 4 * inputs.size + 60e6 and posing < 10e6


def test_a_gru_learns_it_and_accuracy_is_kept(tmp_path):
    record = train(task=saved(tmp_path), memory=2, architecture="gru", optimizer="adam", lr=0.03)
    assert record.final_loss[0] < record.target[0] and record.accuracy[300][0] > 0.9


@pytest.mark.parametrize(
    "changes",
    [
        {"save": np.savez_compressed},
        {"inputs": np.asfortranarray(INPUTS[..., None], ">f8")},
        {
            "inputs": np.where(
                np.arange(8) < LENGTHS[:, None], np.pad(INPUTS, ((0, 0), (0, 2))), np.nan
            )
        },
        {"labels": LABELS[:, None].astype(float), "lengths": LENGTHS.astype(np.uint8)},
        {"labels": np.where(LABELS == 3, "cat", "dog"), "notes": np.array([{}])},
    ],
    ids=lambda changes: "+".join(changes),
)
def test_the_same_data_saved_another_way_is_the_same_task(tmp_path, changes):
    clean = space_of(task=saved(tmp_path)).tasks[0].identity()
    assert space_of(task=saved(tmp_path, **changes)).tasks[0].identity() == clean
    renamed = saved(tmp_path, inputs=None, x=INPUTS) | {"inputs": "x"}
    assert space_of(task=renamed).tasks[0].identity() == clean


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": LABELS[:-1]}, r"shape \(399,\), but there are 400 sequences"),
        ({"labels": np.eye(2)[LABELS // 7]}, "save their argmax"),
        ({"labels": LABELS / 2}, "fractions or NaN"),
        ({"labels": 0 * LABELS}, "has 1 classes"),
        ({"labels": None, "y": LABELS}, "no array 'labels'; it holds inputs, lengths, y"),
        ({"lengths": LENGTHS + 1}, "whole numbers from 1 to 6"),
        ({"inputs": INPUTS.reshape(400, 3, 2, 1)}, "Save numbers shaped"),
        ({"inputs": np.where(INPUTS == 255, np.inf, INPUTS)}, "Sequence 200 holds NaN or infinity"),
        ({"inputs": INPUTS.astype(object)}, "Pickles are never read"),
        ({"inputs": INPUTS[195:205], "labels": LABELS[195:205], "lengths": None}, "Raise held_out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        space_of(task=saved(tmp_path, **changes))


def test_a_cut_file_and_one_past_the_limit(tmp_path, monkeypatch):
    task = saved(tmp_path, np.savez_compressed, inputs=np.zeros((400, 1000)))
    monkeypatch.setattr("explorer.catalog.file_tasks.Arrays.max_bytes", 100_000)
    with pytest.raises(InputError, match="unpacks to over 100,000 bytes"):
        space_of(task=task)
    task["path"].write_bytes(task["path"].read_bytes()[:-40])
    with pytest.raises(InputError, match=r"Save it with numpy\.savez"):
        space_of(task=task)


@pytest.mark.parametrize(
    ("offset", "labels", "advice"),
    [(1.7e9, np.arange(40) % 2, "Subtract its mean"), (0, np.arange(40) == 3, "all of one class")],
)
def test_data_that_would_give_a_meaningless_loss_is_refused(tmp_path, offset, labels, advice):
    inputs = np.random.default_rng(0).standard_normal((40, 5)) + offset
    np.savez(tmp_path / "data.npz", inputs=inputs, labels=labels)
    task = {"name": "arrays", "path": str(tmp_path / "data.npz")}
    with pytest.raises(explorer.InputError, match=advice):
        explorer.dry_run(SPACE | {"task": task}, store=tmp_path / "store")
