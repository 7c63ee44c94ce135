"""Each task's data, and its baseline against a memoryless predictor fitted to that data."""

import hashlib
import math
import tracemalloc
from collections import Counter
from itertools import pairwise
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from pytest import approx

from explorer import InputError
from explorer.catalog import CATALOG
from explorer.tasks import build_task
from explorer.tasks.teacher_student import shape_spectrum
from explorer.tasks.text import _encode
from tests import pinning
from tests.support.building import space_of, train


def posed(task, memory, seed=0):
    space = space_of(task=task, memory=memory)
    return build_task(next(space.curves()).resolved().task, memory, seed, space.files)


def drawn(task, count=20_000):
    return task.sample(np.random.default_rng(0), count)


def stored_loss(task, outputs, targets):
    outputs, targets = (
        torch.from_numpy(array.swapaxes(0, 1))[None] for array in (outputs, targets)
    )
    return task.objective.loss(outputs, targets).item() / task.tested.loss_unit


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(("memory", "seed"), [(1, 0), (2.5, 1), (30, 2)])
def test_teacher_baseline_is_the_least_squares_fit_to_the_current_input(memory, seed, normalize):
    task = posed({"name": "teacher_student", "normalize": normalize}, memory, seed)
    inputs, targets = drawn(task)
    gain = (inputs * targets).sum() / (inputs**2).sum()
    assert stored_loss(task, gain * inputs, targets) == approx(task.baseline, rel=0.02)
    assert task.length == max(32, 3 * memory)
    if normalize:
        assert (task.baseline, task.target, np.mean(targets**2)) == approx((1, 0.5, 1), rel=0.02)


def test_teacher_output_is_the_causal_convolution_of_its_input():
    task = posed("teacher_student", 20)
    inputs, targets = drawn(task, 1)
    np.testing.assert_allclose(targets.ravel(), np.convolve(inputs.ravel(), task.response)[:60])


def test_teacher_spectrum():
    shaped = shape_spectrum(np.diag([-0.5, 0.5]), 0.9, np.pi / 2)
    assert np.diag(shaped) == approx([0, 0.946212], abs=1e-6)
    shaped = shape_spectrum(np.random.default_rng(0).normal(0, 10**-0.5, (10, 10)), 0.9, np.pi)
    assert np.abs(np.linalg.eigvals(shaped)).min() > 0.9


def test_copy():
    task = posed({"name": "copy", "items": 3, "symbols": 5}, 4)
    tokens, answers = drawn(task)
    assert tokens[0].tolist() == [*(answers[0] + 1), 0, 0, 0, 0, 6, 6, 6]
    frequencies = np.bincount(answers.ravel()) / answers.size
    guess = np.broadcast_to(np.log(frequencies), (*answers.shape, 5)).copy()
    assert stored_loss(task, guess, answers) == approx(task.baseline, rel=1e-3)
    assert (task.baseline, task.target) == approx((math.log(5), math.log(5) / 2))


@pytest.mark.parametrize(("correlation", "growth"), [(0.9, 1), (0, 10), (0.7, 0.1)])
def test_correlated_and_growing_inputs(correlation, growth):
    task = posed({"name": "teacher_student", "correlation": correlation, "growth": growth}, 10)
    inputs, targets = drawn(task)
    sizes = inputs.std(0).ravel()
    assert (sizes[-1] / sizes[0], np.mean(inputs**2)) == approx((growth, 1), rel=0.03)
    assert np.corrcoef(inputs[:, 3, 0], inputs[:, 5, 0])[0, 1] == approx(correlation**2, abs=0.02)
    gains = (inputs * targets).sum(0) / (inputs**2).sum(0)
    assert (stored_loss(task, gains * inputs, targets), np.mean(targets**2)) == approx(
        (1, 1), rel=0.03
    )


def test_selective_copy():
    task = posed({"name": "selective_copy", "items": 3, "symbols": 14}, 5)
    tokens, answers = drawn(task)
    scattered = tokens[:, :8]
    assert (scattered[scattered > 0].reshape(-1, 3) == answers + 1).all() and (
        tokens[:, 8:] == 15
    ).all()
    assert (scattered > 0).mean(0) == approx([3 / 8] * 8, abs=0.02)
    assert task.baseline == approx(2.639057)


@pytest.mark.parametrize("distractors", [False, True])
def test_associative_recall(distractors):
    task = posed(
        {"name": "associative_recall", "pairs": 3, "values": 8, "distractors": distractors}, 17
    )
    tokens, answers = drawn(task)
    for row, due in zip(tokens[:200], answers, strict=False):
        values = dict(zip(row[0:6:2], row[1:6:2] - 8, strict=True))
        assert len(set(values.values())) == 3 and set(values) <= set(range(1, 8))
        assert dict(zip(row[6:][due >= 0], due[due >= 0], strict=True)) == values
        assert distractors or not row[6:][due < 0].any()
    assert (answers >= 0).mean(0) == approx([0.6, 0] * 5 + [0], abs=0.02)
    assert stored_loss(task, np.zeros((*answers.shape, 8)), answers) == approx(task.baseline)
    assert np.bincount(answers[answers >= 0]) / 60_000 == approx([1 / 8] * 8, abs=0.01)
    assert (task.baseline, task.target) == approx((math.log(8), math.log(3) / 2))


def test_static_baseline_is_the_best_constant_guess():
    task = posed("static", 1)
    _, labels = drawn(task)
    guess = np.broadcast_to(np.log(np.bincount(labels.ravel()) / labels.size), (*labels.shape, 10))
    assert stored_loss(task, guess.copy(), labels) == approx(task.baseline, rel=0.01)
    assert (drawn(posed("static", 1, seed=1))[1] != labels).mean() > 0.5


@pytest.mark.parametrize("length", [2, 31])
def test_adding(length):
    task = posed("adding", length)
    inputs, sums = drawn(task)
    marks, marked = inputs[..., 1], inputs.prod(-1)
    assert (marks[:, : length // 2].sum(1) == 1).all() and (marks.sum(1) == 2).all()
    np.testing.assert_allclose(marked.sum(1), sums.ravel())
    # The best answer from the last step alone.
    blind = (1 + marked[:, -1] - marks[:, -1] / 2).reshape(sums.shape)
    assert stored_loss(task, blind, sums) == approx(task.baseline, rel=0.03)
    one_value = marked[:, length // 2 :].sum(1).reshape(sums.shape) + 0.5
    assert stored_loss(task, one_value, sums) == approx(2 * task.target, rel=0.03)


@pytest.fixture
def manual(tmp_path):
    """Real English that every Python has: its own reference manual."""
    file = tmp_path / "manual.txt"
    file.write_text("\n".join(topics[name] for name in sorted(topics))[:300_000], encoding="utf-8")
    return file


def test_text_baseline_is_a_bigram_models_loss(manual):
    text = manual.read_text(encoding="utf-8")
    seen, unseen = text[:270_000], text[270_000:]
    pairs, firsts = Counter(pairwise(seen)), Counter(seen)
    loss = np.mean([-math.log((pairs[p] + 0.01) / (firsts[p[0]] + 1)) for p in pairwise(unseen)])
    task = posed({"name": "text", "path": str(manual), "eval_size": 1000}, 30)
    assert (task.baseline, task.target) == approx((loss, 0.9 * loss), rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_a_text_is_the_same_wherever_its_pieces_are_cut(tmp_path, monkeypatch, seed):
    rng, file = np.random.default_rng(seed), tmp_path / "text.txt"
    alphabet = ["\r", "\n", "\ufeff", "a", "é", "😀", *map(chr, range(0x4E00, 0x4E00 + 80 * seed))]
    file.write_bytes("".join(["\ufeff" * (seed % 2), *rng.choice(alphabet, 3000), "\r"]).encode())
    text, task = file.read_text("utf-8-sig"), {"name": "text", "path": file, "vocabulary": 300}
    whole = posed(task, 8).baseline
    monkeypatch.setattr("explorer.catalog.file_tasks._PIECE_BYTES", seed + 1)
    monkeypatch.setattr("explorer.tasks.text._PIECE", 7 + seed)
    options = space_of(task=task).tasks[0]
    assert options.content == hashlib.sha256(text.encode()).hexdigest()[:20]
    counts = Counter(text[: options.training_size])
    known = sorted(counts, key=lambda it: (-counts[it], it))[:299]
    _encode.cache_clear()
    monkeypatch.setattr("explorer.tasks.language._baselines", {})
    cut = posed(task, 8)
    assert cut.baseline == whole
    symbols = [known.index(it) if it in known else len(known) for it in text]
    assert [*cut.symbols] == symbols
    file.write_bytes(text.encode()[: len(text[:99].encode())] + b"\xff and more")
    with pytest.raises(InputError, match=f"see byte {len(text[:99].encode())}"):
        space_of(task=task)


@pytest.mark.slow
@pytest.mark.parametrize("words", ["plain words\n", "русские слова 😀\n"])
def test_a_text_takes_little_more_memory_than_its_bytes_and_its_symbols(tmp_path, words):
    (file := tmp_path / "text.txt").write_text(words * 3_000_000, encoding="utf-8")
    tracemalloc.start()
    try:
        assert posed({"name": "text", "path": file}, 8).baseline > 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.15 * file.stat().st_size + 3_000_000 * len(words) + 60e6


def test_an_lstm_beats_the_bigram_on_real_text(manual):
    record = train(
        task={"name": "text", "path": str(manual)},
        memory=32,
        architecture="lstm",
        optimizer="adam",
        lr=[1e-2, 3e-2],
    )
    assert record.final_loss.min() < record.target[0]


def test_text_never_trains_on_the_held_out_part(tmp_path):
    (tmp_path / "a.txt").write_text("aab" * 30 + "é世" * 5, encoding="utf-8")
    task = posed({"name": "text", "path": str(tmp_path / "a.txt")}, 5)
    inputs, targets = drawn(task)
    assert set(targets.ravel()) == {0, 1} and (inputs[:, 1:] == targets[:, :-1]).all()
    assert set(np.ravel(task.held_out(0, 8))) == {2}
    assert math.isfinite(task.baseline)


@pytest.mark.parametrize("name", CATALOG["task"])
def test_every_task_meets_the_contract(name):
    """What `tasks.task.Task` promises to the training loop."""
    space = pinning.space_of(pinning.cases()[name])
    curve = next(space.curves()).resolved()
    task, again, other = (build_task(curve.task, curve.memory, n, space.files) for n in (0, 0, 1))
    inputs, targets = drawn(task, 7)
    if task.symbolic:
        assert (inputs.shape, inputs.dtype.kind) == ((7, task.length), "i")
        assert 0 <= inputs.min() <= inputs.max() < task.input_size
    else:
        assert inputs.shape == (7, task.length, task.input_size) and np.isfinite(inputs).all()
    if targets.dtype.kind == "f":
        assert targets.shape == (7, task.scored, task.output_size) and np.isfinite(targets).all()
    else:
        assert targets.shape == (7, task.scored) and (targets >= 0).any(1).all()
        assert -1 <= targets.min() <= targets.max() < task.output_size
    assert 1 <= task.scored <= task.length and 0 < task.target < task.baseline < math.inf
    # The seed and the generator alone fix the data, and all seeds have one shape.
    np.testing.assert_equal(drawn(again, 7), (inputs, targets))
    np.testing.assert_equal(task.held_out(0, 5), again.held_out(0, 5))
    assert not np.array_equal(task.sample(np.random.default_rng(1), 7)[0], inputs)
    tested = task.tested
    assert [it.shape for it in other.held_out(1, 7)] == [
        (7, tested.length, *inputs.shape[2:]),
        (7, tested.scored, *targets.shape[2:]),
    ]
    assert tested.length == task.length
    assert not np.array_equal(task.held_out(0, 7)[0], inputs)
