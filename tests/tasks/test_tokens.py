"""Token files, the default text, and the data of large vocabularies."""

import io
import math
import os
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import psutil
import pytest
import torch

from explorer.catalog import corpus
from explorer.errors import InputError
from explorer.tasks import build_task
from explorer.tasks.task import distinct_draws
from tests.support.building import space_of

IDS = np.random.default_rng(0).zipf(1.2, 5000) % 50_257
LLM_C = np.array([20240520, 1, len(IDS), *[0] * 253], "<i4")


def saved(save):
    save(torch.tensor(IDS, dtype=torch.int32), file := io.BytesIO())
    return file.getvalue()


def posed(task, memory=8):
    space = space_of(task=task, memory=memory)
    return build_task(space.tasks[0], memory, 0, space.files)


def tokens(file, ids=None, **options):
    if isinstance(ids, bytes):
        file.write_bytes(ids)
    elif ids is not None:
        np.save(file, ids) if file.suffix == ".npy" else ids.tofile(file)
    return {"name": "tokens", "path": file} | options


def test_windows_come_from_train_bin_and_val_bin(tmp_path):
    np.arange(40_000, 40_100, dtype=np.uint16).tofile(tmp_path / "val.bin")
    options = tokens(tmp_path / "train.bin", np.arange(300, dtype=np.uint16))
    inputs, targets = posed(options).sample(np.random.default_rng(0), 5000)
    assert (targets == inputs + 1).all() and (inputs.min(), targets.max()) == (0, 299)
    inputs, targets = posed(options).held_out(0, 40)
    assert (targets == inputs + 1).all() and (inputs.min(), targets.max()) == (40_000, 40_099)
    assert len(*space_of(task=options).files.values()) < 1000
    with pytest.raises(InputError, match=r"val\.bin is held out"):
        posed(options | {"held_out": 0.2})
    (tmp_path / "val.bin").unlink()
    assert posed(options).sample(np.random.default_rng(0), 5000)[1].max() == 269
    assert posed(options).held_out(0, 40)[0].min() == 270


def test_an_id_follows_the_tokens_and_not_how_they_are_stored(tmp_path):
    def curve_id(name, ids, **options):
        return next(space_of(task=tokens(tmp_path / name, ids, **options)).curves()).id

    same = {curve_id(f"{it}.bin", IDS.astype(it), dtype=it) for it in ("uint16", "uint32", "int64")}
    same |= {curve_id("a.npy", IDS.astype(">i4")), curve_id("b.npy", IDS.reshape(50, -1))}
    same |= {curve_id("named_wrongly.bin", (tmp_path / "a.npy").read_bytes())}
    assert len(same) == 1
    assert curve_id("c.npy", np.r_[IDS[:2500], 7, IDS[2501:]]) not in same
    np.save(tmp_path / "val", IDS[:50])
    assert curve_id("train.npy", IDS) not in same


@pytest.mark.parametrize(
    ("name", "ids", "options", "message"),
    [
        ("a.bin", IDS.astype(np.uint32), {}, "seems to hold uint32"),
        ("a.bin", (IDS * 5).astype(np.uint32), {"vocabulary": 262_144}, "seems to hold uint32"),
        ("a.bin", (IDS % 4).astype(np.int32), {}, "seems to hold uint32"),
        ("a.bin", (IDS % 65).astype(np.uint8), {}, "seems to hold uint8"),
        ("a.bin", IDS, {}, "seems to hold int64"),
        ("a.bin", IDS, {"dtype": "uint32"}, "seems to hold int64"),
        ("a.bin", (IDS % 65).astype(np.uint16), {"dtype": "uint8"}, "seems to hold uint16"),
        ("a.bin", IDS.astype(np.uint16), {"dtype": "uint32"}, "or dtype to the type"),
        ("a.bin", IDS.astype(np.uint16).tobytes()[:-1], {}, "not a whole number of uint16"),
        *(("a.bin", (IDS % 65).astype(f"f{n}"), {}, f"holds float{8 * n}") for n in (2, 4, 8)),
        *(("a.bin", ("1 2 é\r\n" * 99).encode(it), {}, "holds text") for it in ("utf8", "utf-16")),
        ("a.bin", b"", {}, "empty"),
        ("a.pt", saved(torch.save), {"vocabulary": 128_256}, "is an archive"),
        ("a.npz", saved(lambda ids, to: np.savez(to, ids)), {"vocabulary": 65_536}, "an archive"),
        ("a.bin", LLM_C.tobytes() + IDS.astype(np.uint16).tobytes(), {}, "'uint16', offset=1024"),
        ("a.npy", IDS / 1, {}, "holds float64"),
        ("a.npy", np.array([[1], "a"], object), {}, "no .npy file of numbers"),
        ("a.npy", np.r_[IDS, -100], {}, "Token 5,000 .* is -100"),
        ("a.npy", np.r_[IDS, 50_257], {}, "Token 5,000 .* is 50,257: .* Set vocabulary"),
        ("a.npy", IDS[:60], {}, "too few for a window"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused(tmp_path, name, ids, options, message):
    with pytest.raises(InputError, match=message):
        posed(tokens(tmp_path / name, ids, **options))


@pytest.mark.parametrize("vocabulary", [2, 4, 65, 256, 1000, 50_257, 65_536, 262_144])
def test_a_right_file_is_never_refused(tmp_path, vocabulary):
    rng = np.random.default_rng(vocabulary)
    for dtype in (it for it in ("uint8", "uint16", "uint32") if vocabulary <= np.iinfo(it).max + 1):
        for ids in rng.integers(vocabulary, size=400), rng.zipf(1.5, 400) % vocabulary:
            posed(tokens(tmp_path / "a.bin", ids.astype(dtype), dtype=dtype, vocabulary=vocabulary))


@pytest.mark.parametrize("letters", [b"acgt", b"MKVLY"])
def test_letters_as_bytes_are_not_taken_for_floats(tmp_path, letters):
    ids = np.frombuffer(letters, np.uint8)[IDS % len(letters)]
    posed(tokens(tmp_path / "a.bin", ids, dtype="uint8", vocabulary=256))


def test_a_short_val_file_is_not_blamed_on_held_out(tmp_path):
    np.save(tmp_path / "val", IDS[:5])
    with pytest.raises(InputError, match="Use longer train and val files"):
        posed(tokens(tmp_path / "train.npy", IDS))


def test_a_worker_takes_a_copy_of_the_file_and_no_other(tmp_path):
    task = posed(tokens(file := tmp_path / "a.bin", IDS.astype(np.uint16)))
    os.utime(file, (1, 1))
    task.held_out(0, 2)
    IDS[::-1].astype(np.uint16).tofile(file)
    with pytest.raises(InputError, match="not the file that the sweep began with"):
        task.held_out(0, 2)
    file.unlink()
    with pytest.raises(InputError, match=r"No such file.* shared disk"):
        task.held_out(0, 2)


@pytest.mark.parametrize("stretch", [300, 1 << 19])
def test_the_baseline_is_witten_bells_bigram(tmp_path, monkeypatch, stretch):
    monkeypatch.setattr("explorer.tasks.tokens._STRETCH", stretch)
    monkeypatch.setattr("explorer.tasks.language._baselines", {})
    task, seen = posed(tokens(tmp_path / "a.npy", IDS)), IDS[:4500].tolist()
    pairs, firsts, seconds = Counter(pairwise(seen)), Counter(seen[:-1]), Counter(seen[1:])
    variety = Counter(first for first, _ in pairs)

    def surprise(a, b):
        kinds, frequency = variety[a] or 1, (seconds[b] + 1) / (4499 + 50_257)
        return -math.log((pairs[a, b] + kinds * frequency) / (firsts[a] + kinds))

    expected = np.mean(list(map(surprise, *map(np.ravel, task.held_out(0, 256)))))
    assert task.baseline == pytest.approx(expected, rel=1e-12)


@pytest.mark.slow
def test_pages_that_were_read_are_let_go(tmp_path):
    np.resize(IDS.astype(np.uint16), 100_000_000).tofile(file := tmp_path / "a.bin")
    before = psutil.Process().memory_info().rss
    task = posed(tokens(file))
    task.sample(np.random.default_rng(0), 20_000)
    assert psutil.Process().memory_info().rss - before < 50e6


def test_the_default_text_is_clean_and_its_end_is_a_fair_sample():
    text = corpus.default_text()
    assert len(text) > 4e6 and not re.search(r"[^A-Za-zÆæ ,.;:?!()’—\n-]|  |\n\s| \n", text)
    training, held_out = text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]
    # In the books' own order, the last tenth has no LORD, and five times its share of Jesus.
    for word in "LORD", "Jesus", " the ", " shall ":
        assert 9 * held_out.count(word) == pytest.approx(training.count(word), rel=0.25)


def test_a_changed_package_is_refused(monkeypatch):
    monkeypatch.setattr(corpus, "_SHA256", "other")
    monkeypatch.setattr(corpus, "default_text", corpus.default_text.__wrapped__)
    with pytest.raises(InputError, match="pip install"):
        posed("text")


def test_a_text_may_have_more_symbols_than_int16_holds(tmp_path):
    (tmp_path / "a").write_text("".join(map(chr, range(0x10000, 0x22000))), "utf-8")
    task = posed({"name": "text", "path": tmp_path / "a", "vocabulary": 262_144})
    inputs, targets = task.sample(np.random.default_rng(0), 500)
    assert (targets == inputs + 1).all() and inputs.max() > 60_000


@pytest.mark.parametrize(("count", "limit"), [(3, 7), (200, 4096), (2, 600_000)])
def test_draws_in_pieces_are_those_of_one_shuffle(count, limit):
    rng, whole = np.random.default_rng(0), np.random.default_rng(0)
    numbers = np.tile(np.arange(limit, dtype=np.int32), (count, 1))
    expected = whole.permuted(numbers, axis=1)[:, :4]
    np.testing.assert_array_equal(distinct_draws(rng, count, 4, limit), expected)
    assert rng.random() == whole.random()


def test_recall_at_the_largest_vocabulary():
    task = posed({"name": "associative_recall", "values": 131_072}, 32)
    inputs, targets = task.sample(np.random.default_rng(0), 300)
    assert 260_000 < inputs.max() < 262_144
    for symbols, answers in zip(inputs, targets, strict=True):
        table = dict(symbols[:8].reshape(4, 2))
        asked = symbols[8:][answers >= 0]
        assert len(set(asked)) == len(set(table.values())) == 4
        assert [table[key] for key in asked] == [*answers[answers >= 0] + task.first_answer]
