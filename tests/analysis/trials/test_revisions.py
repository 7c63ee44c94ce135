"""Trials that were trained before Explorer revised one of their components."""

import pytest

import explorer
from explorer.catalog.architectures import Lru
from explorer.custom.code.options import CustomOptimizer
from tests.support.planted import plant, tables

CODE = "import torch\ndef sgd(params, lr):\n    return torch.optim.SGD(params, {} * lr)\n"


def shown(store, **options):
    sql = "SELECT optimizer_code, optimizer_revision FROM sensitivity"
    return set(explorer.query(store, sql, **options).rows())


@pytest.fixture
def own(tmp_path):
    """Two functions that share their name with each other, and with a built-in optimizer."""
    for gain in (1, 2):
        (tmp_path / f"step{gain}.py").write_text(CODE.format(gain))
    return [f"{tmp_path}/step{gain}.py:sgd" for gain in (1, 2)]


def test_older_trials_carry_a_caution_until_they_are_trained_again(tmp_path, monkeypatch, caplog):
    plant(tmp_path, lambda trial: 0.1, architecture=["lru", "rnn"])
    explorer.query(tmp_path, "SELECT * FROM trials")
    monkeypatch.setattr(Lru, "revision", Lru.revision + 1)
    explorer.query(tmp_path, "SELECT * FROM trials", where="architecture = 'rnn'")
    assert not caplog.text
    explorer.query(tmp_path, "SELECT * FROM trials")
    (caution,) = caplog.messages
    assert "On 1 curve" in caution and "trains lru," in caution and "sweep again" in caution
    assert caution in tables(tmp_path).cautions
    assert caution in explorer.report(tmp_path, tmp_path / "page.html").read_text("utf-8")
    plant(tmp_path, lambda trial: 0.2)
    assert "revision" not in str(tables(tmp_path).cautions)
    assert caution in tables(tmp_path, all_revisions=True).cautions


def test_a_users_class_gives_way_only_to_itself(tmp_path, own, monkeypatch):
    store, revision = tmp_path / "store", CustomOptimizer.revision
    with monkeypatch.context() as earlier:
        earlier.setattr(CustomOptimizer, "revision", 1)
        plant(store, lambda trial: 0.1, optimizer=["sgd", *own])
    assert "On 2 curves" in tables(store).outdated[0]
    plant(store, lambda trial: 0.2, optimizer=own[0])
    assert shown(store) == {(None, 1), (own[0], revision), (own[1], 1)}
    assert "On 1 curve" in tables(store).outdated[0]
    (tmp_path / "step2.py").write_text(CODE.format(3))
    plant(store, lambda trial: 0.2, optimizer=own[1])
    assert shown(store) == {(None, 1), (own[0], revision), (own[1], revision)}
    assert not tables(store).outdated and len(shown(store, all_revisions=True)) == 5
