"""A store beside other writers, under compaction, and on a full disk."""

import multiprocessing
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import explorer
from explorer.store.local import LocalFolder
from explorer.store.schema import FORMAT
from tests.support.cluster import CAN_ISOLATE
from tests.support.commands import run
from tests.support.planted import plant
from tests.support.writers import compact_for_ever, write_packs

TESTS = Path(__file__).parents[1]


def counts(folder):
    sql = "SELECT count(DISTINCT trial_id) AS trials, count(*) AS steps FROM history"
    return explorer.query(folder, sql).row(0)


@pytest.fixture
def template(tmp_path):
    return plant(tmp_path / "template", lambda trial: 0.1)


@pytest.mark.slow
def test_two_writers_a_reader_and_a_compactor_that_is_killed(tmp_path, template):
    folder, processes = tmp_path / "store", multiprocessing.get_context("spawn")
    write_packs(folder, template, "first", 5)
    writers = [
        processes.Process(target=write_packs, args=(folder, template, name, 400)) for name in "ab"
    ]
    compactor = processes.Process(target=compact_for_ever, args=(folder,))
    for process in (*writers, compactor):
        process.start()
    seen = 0
    try:
        while any(writer.is_alive() for writer in writers):
            trials, steps = counts(folder)
            assert trials >= seen and steps == 3 * trials
            seen = trials
        time.sleep(random.Random(0).uniform(0, 0.2))
        assert compactor.is_alive()
    finally:
        compactor.kill()
    assert counts(folder) == (805, 3 * 805)
    assert len(os.listdir(folder / "trials")) < 805  # noqa: PTH208


@pytest.mark.parametrize("deleted", [0, 2, 7])
def test_compaction_cut_short_changes_no_answer_and_can_be_finished(
    tmp_path, template, monkeypatch, deleted
):
    folder, delete, left = tmp_path / "store", LocalFolder.delete, [deleted]
    write_packs(folder, template, "trial", 5)

    def delete_some(self, part, names):
        delete(self, part, names[: left[0]])
        left[0] -= len(names)
        if left[0] < 0:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalFolder, "delete", delete_some)
        explorer.compact(folder)
    assert counts(folder) == (5, 15)
    assert explorer.query(folder, "SELECT count(*) FROM trials").item() == 5
    explorer.compact(folder)
    assert [len(pl.read_parquet(folder / table)) for table in ("trials", "history")] == [5, 15]


@pytest.mark.slow
def test_the_commands_print_counts_and_errors(tmp_path):
    plant(tmp_path / "store", lambda trial: [0.1, float("nan"), None][trial.seed], seeds=3)
    plant(tmp_path / "store", lambda trial: 0.1, name="other", memory=2)
    lines = run(tmp_path, "status", "store").stdout.splitlines()
    assert lines[2].split()[2:7] == ["3", "1", "1", "1", "0"]
    assert lines[3].startswith("other") and lines[-1].startswith("  1 trial: ")
    assert run(tmp_path, "compact", "store").stdout == "trials: 2 files → 1\n"


def test_compaction_refuses_a_damaged_store_and_changes_nothing(tmp_path, template):
    write_packs(tmp_path / "store", template, "trial", 3)
    (tmp_path / "store/history/cut.parquet").write_bytes(b"PAR1")
    before = sorted(tmp_path.rglob("*"))
    for command in (explorer.compact, explorer.status):
        with pytest.raises(explorer.InputError, match=r"history/cut\.parquet is damaged"):
            command(tmp_path / "store")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_file_of_a_newer_format_is_not_called_damaged(template):
    newer = {"explorer.format": str(FORMAT + 1)}
    pl.DataFrame({"new": [1]}).write_parquet(template / "trials/new.parquet", metadata=newer)
    with pytest.raises(explorer.InputError, match="Upgrade Explorer"):
        explorer.status(template)


FILL = """
import explorer
from tests.support.sweeps import sweep_locally
from tests.support.building import SPACE
try:
    for memory in range(1, 100):
        sweep_locally(SPACE | {"memory": memory, "training": {"steps": 2}}, "%s")
except explorer.ExplorerError as error:
    print(error)
print(explorer.status("%s")["completed"].sum() == memory - 1 > 0)
"""


@pytest.mark.slow
@pytest.mark.skipif(not CAN_ISOLATE, reason="mounting a small disk needs root")
def test_a_full_disk_is_a_clear_error_and_the_store_still_opens(tmp_path):
    mount = f'mount -t tmpfs -o size=100k none {tmp_path}; exec "$@"'
    python = [sys.executable, "-c", FILL % (tmp_path, tmp_path)]
    command = ["unshare", "--mount", "sh", "-ec", mount, "sh", *python]
    error, opens = subprocess.check_output(command, cwd=TESTS.parent, text=True).splitlines()
    assert "No space left on device" in error and "same command" in error
    assert opens == "True"
