"""Stores that the releases themselves wrote, which must never be written again."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import explorer
from explorer.store import Store, compacting
from explorer.store.local import LocalFolder
from explorer.store.parquet import stamped_format
from explorer.store.schema import FORMAT, SCHEMAS, TRIALS
from tests.support.building import SPACE
from tests.support.cluster import CAN_ISOLATE
from tests.support.planted import plant
from tests.support.sweeps import sweep_locally, sweep_planted

STORES = Path(__file__).parents[1] / "stores"
RELEASED = sorted(store.name for store in STORES.iterdir())


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(STORES / "format_1", tmp_path / "store")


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


def test_running_the_latest_sweep_again_keeps_no_earlier_release_out(tmp_path):
    store = plant(tmp_path, lambda trial: 0.1)
    before = {file: file.read_bytes() for file in store.glob("sweeps/*")}
    assert sweep_locally(SPACE, store) == []
    assert {file: file.read_bytes() for file in store.glob("sweeps/*")} == before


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
    added = kept.select("state_size", "further_metrics", "files_read")
    assert kept.drop(added.columns).equals(before) and not any(map(pl.Series.count, added))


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


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_each_format_opens_whole_extends_and_draws(tmp_path, version):
    store = shutil.copytree(STORES / f"format_{version}", tmp_path / "store")
    for table in ("trials", "history", "probes"):
        written = pl.read_parquet(store / table).drop("format", "written_at")
        written = written.drop("options", "resolved", "revision", strict=False)
        if table == "probes":
            written = written.drop_nulls("quantity")
        shown = explorer.query(store, f"SELECT * FROM {table}").select(written.columns)
        assert shown.sort(pl.all()).equals(written.sort(pl.all()))
    assert set(explorer.status(store)["missing"]) == {0}
    (space,) = (m.source for m in Store(store).manifests if m.name == "grid")
    assert sweep_locally(space, store) == []
    assert {trial.seed for trial in sweep_locally(space | {"seeds": 2}, store)} == {1}
    assert "vegaEmbed" in explorer.report(store, tmp_path / "page.html").read_text("utf-8")


def contents(folder):
    """All that a store holds, whichever files hold it and however often."""
    store = Store(folder)
    tables = [store.scan(table).unique().sort(pl.all()).collect().rows() for table in SCHEMAS]
    return repr(tables), store.manifests


@pytest.mark.parametrize("name", RELEASED)
def test_a_migration_keeps_every_result_and_leaves_only_todays_files(tmp_path, name):
    store = shutil.copytree(STORES / name, tmp_path / "store")
    kept = ["written_at", "lr", "seed", "loss", "format"]
    written, expected = pl.read_parquet(store / "trials", columns=kept), contents(store)
    explorer.compact(store)
    assert pl.read_parquet(store / "trials", columns=kept).sort(kept).equals(written.sort(kept))
    assert contents(store) == expected
    assert {stamped_format(file) for file in store.glob("*/*.parquet")} == {FORMAT}
    assert {json.loads(file.read_bytes())["format"] for file in store.glob("*/*.json")} == {FORMAT}


@pytest.mark.slow
@pytest.mark.parametrize("merged_bytes", [1, compacting.MERGED_BYTES])
@pytest.mark.parametrize("name", RELEASED)
def test_a_migration_killed_at_any_step_loses_nothing(tmp_path, monkeypatch, name, merged_bytes):
    monkeypatch.setattr(compacting, "MERGED_BYTES", merged_bytes)
    expected = contents(STORES / name)

    def counted(change):
        def run(*arguments, **options):
            if next(steps) == last_step:
                raise KeyboardInterrupt
            return change(*arguments, **options)

        return run

    for last_step in itertools.count():
        store, steps = shutil.copytree(STORES / name, tmp_path / str(last_step)), itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", counted(Path.replace))
            patch.setattr(Path, "unlink", counted(Path.unlink))
            try:
                compacting.upgrade_store(Store(store))
                break
            except KeyboardInterrupt:
                pass
        assert contents(store) == expected
        compacting.upgrade_store(Store(store))
        assert contents(store) == expected
        assert not any(Store(store).outdated(part) for part in (*SCHEMAS, "sweeps"))
    assert last_step >= 4


RESUME = """
import sys
import explorer
from explorer.store import Store

store, page = sys.argv[1:]
spaces = [manifest.source for manifest in Store(store).manifests if manifest.kind == "sweep"]
print({explorer.sweep(space, store=store, executor="local", report=False).ran for space in spaces})
explorer.report(store, page)
"""


@pytest.mark.slow
@pytest.mark.skipif(not CAN_ISOLATE, reason="a read-only mount needs root")
@pytest.mark.parametrize("name", ["format_1", "format_2_targets"])
def test_a_store_on_a_read_only_disk_resumes_and_draws(tmp_path, name):
    store, page = shutil.copytree(STORES / name, tmp_path / "store"), tmp_path / "page.html"
    mount = f'mount --bind -o ro {store} {store}; exec "$@"'
    command = ["unshare", "--mount", "sh", "-ec", mount, "sh", sys.executable, "-c", RESUME]
    done = subprocess.run([*command, store, page], capture_output=True, text=True, check=True)
    assert done.stdout == "{0}\n" and "cannot be written to" in done.stderr
    assert "vegaEmbed" in page.read_text("utf-8")


def test_a_read_only_store_that_lacks_trials_is_refused_before_any_training(old, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(LocalFolder, "_write", refuse)
    with pytest.raises(explorer.InputError, match="Read-only file system"):
        explorer.sweep(SPACE, store=old, executor="local", report=False)


def test_a_migration_removes_what_a_killed_writer_of_format_1_left(old):
    stale, recent = (old / f"trials/.{digit * 32}.tmp" for digit in "ab")
    stale.touch(), recent.touch(), os.utime(stale, (0, 0))
    sweep_planted(SPACE, old, lambda trial: 0.1)
    assert list(old.glob("*/.*")) == [recent]


def test_a_file_that_was_imported_with_two_bins_keeps_both_curves_and_is_not_doubled(tmp_path):
    """One file was imported as `auto`, as `twin` with bins 2 and 4, and as `zero` with 0 and 3."""
    store = shutil.copytree(STORES / "format_1_binned_twice", tmp_path / "store")
    sql = "SELECT task, method_label, import_bins FROM sensitivity WHERE s = 'a' ORDER BY 1, 2"
    assert explorer.query(store, sql).rows() == [
        ("auto", "a", 2),
        ("twin", "a", 4),
        ("twin", "a · bins=2", 2),
        ("zero", "a", None),
        ("zero", "a · bins=3", 3),
    ]
    source = tmp_path / "runs.parquet"
    explorer.query(store, "SELECT s, lr, loss FROM trials WHERE task = 'auto'").write_parquet(
        source
    )
    for name, bins in itertools.product(["auto", "twin", "zero"], [None, 5, 6]):
        roles = {"lr": "lr", "loss": "loss", "by": "s", "name": name, "bins": bins}
        assert explorer.import_results(source, store=store, **roles).added == 0
    assert explorer.query(store, sql)["import_bins"].to_list() == [6, 6, 2, 6, 3]


def test_a_binned_import_can_share_a_store_with_sweeps_of_several_targets(tmp_path):
    store = shutil.copytree(STORES / "format_2_targets", tmp_path / "store")
    before = count(store)
    import_sizes(store, by="state_size", bins=2)
    assert count(store) == before + 3
    sql = "SELECT DISTINCT import_bins FROM trials WHERE role = 'import'"
    assert explorer.query(store, sql).item() == 2
