"""The store counts each trial once, and says so when it cannot be read."""

import json
import math

import polars as pl
import pyarrow.parquet as pq
import pytest

import explorer
from explorer.catalog.architectures import Lru
from explorer.store import Store, stamped
from explorer.store.schema import FORMAT, TRIALS
from tests.support.planted import plant


def losses(*stores, **options):
    return explorer.query(stores, "SELECT status, loss FROM trials", **options).rows()


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([0.1, 0.2], ("completed", 0.1)),
        ([None, 0.2], ("completed", 0.2)),
        ([0.1, None], ("completed", 0.1)),
        ([None, math.nan, None], ("diverged", None)),
        ([None, None], ("failed", None)),
    ],
)
def test_a_trial_counts_once_and_a_result_replaces_a_failure(tmp_path, written, expected):
    for index, loss in enumerate(written):
        plant(tmp_path / "all", lambda trial, loss=loss: loss)
        plant(tmp_path / str(index), lambda trial, loss=loss: loss)
    assert losses(tmp_path / "all") == [expected]
    assert losses(*(tmp_path / str(index) for index in range(len(written)))) == [expected]


def test_history_of_a_repeat_or_an_unfinished_write_is_left_out(tmp_path):
    row = Store(plant(tmp_path / "source", lambda trial: 0.1)).trials().collect()
    store = Store(tmp_path / "store")
    for loss, tables in ((1.0, {}), (2.0, {"trials": row}), (3.0, {"trials": row})):
        history = row.select("trial_id", step=pl.lit(0, pl.Int64), loss=pl.lit(loss, pl.Float32))
        store.append([stamped({"history": history} | tables)])
    assert explorer.query(tmp_path / "store", "SELECT loss FROM history").rows() == [(2.0,)]


def test_files_open_with_other_tools_and_carry_their_format(tmp_path):
    store = plant(tmp_path / "a [b] c=d", lambda trial: 0.1, seeds=2)
    table = pq.read_table(store / "trials", partitioning=None)
    assert (table.column_names, table.num_rows) == (TRIALS.names(), 2)
    (file,) = (store / "trials").iterdir()
    assert pq.read_metadata(file).metadata[b"explorer.format"] == str(FORMAT).encode()
    assert len(losses(store)) == 2


@pytest.mark.parametrize("damage", ["truncated", "foreign", "text", "manifest"])
def test_a_bad_file_is_named(tmp_path, damage):
    plant(tmp_path, lambda trial: 0.1)
    (good,) = (tmp_path / "trials").iterdir()
    bad = tmp_path / ("sweeps/bad.json" if damage == "manifest" else "trials/bad.parquet")
    if damage == "foreign":
        pl.DataFrame({"loss": [1.0]}).write_parquet(bad)
    else:
        bad.write_bytes(good.read_bytes()[:-20] if damage == "truncated" else b"notes")
    with pytest.raises(explorer.InputError, match=f"{bad} is damaged"):
        losses(tmp_path)


def test_a_newer_format_is_refused_with_advice(tmp_path):
    plant(tmp_path, lambda trial: 0.1)
    (tmp_path / "sweeps/new.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(explorer.InputError, match="Upgrade Explorer"):
        losses(tmp_path)


def test_a_revised_component_hides_its_older_trials(tmp_path, monkeypatch):
    plant(tmp_path, lambda trial: 0.1, architecture=["lru", "gru"])
    monkeypatch.setattr(Lru, "revision", Lru.revision + 1)
    plant(tmp_path, lambda trial: 0.2)
    assert sorted(loss for _, loss in losses(tmp_path)) == [0.1, 0.2]
    assert len(losses(tmp_path, all_revisions=True)) == 3


def test_rows_from_before_an_option_existed_show_its_default(tmp_path):
    row = Store(plant(tmp_path / "new", lambda trial: 0.1)).trials().collect()
    older = row.with_columns(pl.col("options").str.replace('"architecture_layers": 1, ', ""))
    assert "layers" not in older["options"].item()
    Store(tmp_path / "old").append([{"trials": older}])
    assert explorer.query(tmp_path / "old", "SELECT architecture_layers FROM trials").item() == 1


@pytest.mark.parametrize("damage", ["overwritten", "absent"])
def test_damage_to_one_column_is_named_when_it_is_read(tmp_path, damage):
    (file,) = plant(tmp_path, lambda trial: trial.lr, lr=[1, 2, 3]).glob("trials/*")
    if damage == "absent":
        pl.read_parquet(file).drop("loss").write_parquet(file)
    else:
        column = (
            pq.read_metadata(file).row_group(0).column(pq.read_schema(file).names.index("loss"))
        )
        data, start = bytearray(file.read_bytes()), column.data_page_offset
        data[start : start + 20] = bytes([255] * 20)
        file.write_bytes(data)
    for table in ("trials", "sensitivity"):
        with pytest.raises(explorer.InputError, match=f"{file.name} is damaged"):
            explorer.query(tmp_path, f"SELECT * FROM {table}")


def test_a_store_that_ray_would_delete_with_its_job_is_refused(tmp_path, monkeypatch):
    (copy := tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1").mkdir(
        parents=True
    )
    monkeypatch.chdir(copy)
    with pytest.raises(explorer.InputError, match="Ray deletes"):
        explorer.sweep("quickstart")
    assert not list(copy.iterdir())
