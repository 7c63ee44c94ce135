"""A store of format 1, which has no `state_size`, beside today's rows."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import explorer
from explorer.store import Store
from explorer.store.folder import LocalFolder
from explorer.store.schema import TRIALS
from tests.support.building import SPACE
from tests.support.planted import plant
from tests.support.sweeps import sweep_locally, sweep_planted


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "stores/format_1", tmp_path / "store")


def files_of(folder):
    return {file: file.read_bytes() for file in folder.glob("trials/*")}


def count(store):
    return explorer.query(store, "SELECT count(*) FROM trials").item()


def import_sizes(store, sizes=(16, 16, 64), **roles):
    source = store.parent / "sizes.csv"
    runs = {"lr": [0.1, 0.2, 0.1], "loss": [1, 2, 3], "state_size": sizes}
    pl.DataFrame(runs).write_csv(source)
    explorer.import_results(source, store=store, lr="lr", loss="loss", name="runs", **roles)


def test_reading_and_resuming_rewrite_no_trial(old):
    before = files_of(old)
    assert explorer.query(old, "SELECT DISTINCT state_size FROM trials").rows() == [(None,)]
    (space,) = (it.source for it in Store(old).manifests if it.name == "grid")
    assert sweep_locally(space, old) == []
    assert explorer.dry_run(space, store=old).missing == 0
    assert files_of(old) == before


@pytest.mark.parametrize(
    "write",
    [
        lambda store: sweep_planted(SPACE, store, lambda trial: 0.1),
        lambda store: import_sizes(store, by="state_size"),
        explorer.compact,
    ],
)
def test_a_write_leaves_one_schema_and_every_old_value(old, write):
    before = pl.read_parquet(old / "trials")
    write(old)
    assert all(pl.read_parquet_schema(file) == TRIALS for file in files_of(old))
    kept = pl.read_parquet(old / "trials").filter(format=1)
    assert kept.drop("state_size").equals(before) and not kept["state_size"].count()


def test_a_curve_takes_its_state_size_from_its_new_trials(old):
    (space,) = (it.source for it in Store(old).manifests if it.name == "grid")
    sweep_locally(space | {"seeds": 2, "memory": 4, "probes": []}, old)
    sql = "SELECT DISTINCT seed, state_size FROM trials WHERE memory = 4 ORDER BY seed"
    assert explorer.query(old, sql).rows() == [(0, None), (1, 4)]
    assert explorer.query(old, "SELECT state_size FROM sensitivity WHERE memory = 4").item() == 4


def test_a_store_that_forbids_deleting_still_takes_trials(old, monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    before = count(old)
    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "delete", refuse)
        sweep_planted(SPACE, old, lambda trial: 0.1)
    assert "two formats" in caplog.text and count(old) == before + 1
    explorer.compact(old)
    assert pl.read_parquet(old / "trials").height == before + 1


def test_only_the_new_column_may_be_missing(old):
    before, (file,) = count(old), files_of(old)
    plant(old, lambda trial: 0.1)
    pl.read_parquet(file).write_parquet(file)  # which loses the stamp of its format
    assert count(old) == before + 1
    pl.read_parquet(file).drop("loss").write_parquet(file)
    with pytest.raises(explorer.InputError, match=f"{file.name} is damaged"):
        explorer.query(old, "SELECT * FROM trials")


@pytest.mark.parametrize("sizes", [(16, 16, 64), ("small", "small", "wide")])
@pytest.mark.parametrize("role", ["by", "best_over"])
def test_an_imports_own_state_size_keeps_its_name(tmp_path, role, sizes):
    store = tmp_path / "store"
    import_sizes(store, sizes, **{role: "state_size"})
    trials = explorer.query(store, "SELECT * FROM trials ORDER BY loss")
    assert trials["state_size"].to_list() == list(sizes)
    assert not [name for name in trials.columns if name.endswith("_right")]
    ranked = explorer.query(store, "SELECT state_size FROM ranking")["state_size"]
    assert set(ranked) == (set(sizes) if role == "by" else {None})
