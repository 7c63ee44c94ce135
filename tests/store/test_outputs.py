"""A failed write keeps the old file, and a killed one leaves nothing for ever."""

import errno
import os
import resource
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import explorer
from explorer.api.reading import write_output
from explorer.store import Store
from tests.support.building import SPACE
from tests.support.cluster import CAN_ISOLATE
from tests.support.planted import plant
from tests.support.sweeps import sweep_locally


@pytest.fixture
def store(tmp_path):
    return plant(tmp_path / "store", lambda trial: trial.lr, lr=[0.1, 0.2, 0.3], memory=[1, 2])


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def aged(file, hours):
    file.write_bytes(b"half")
    os.utime(file, (time.time() - 3600 * hours,) * 2)
    return file


@pytest.mark.slow
def test_a_report_and_its_figures_survive_a_failed_write(store, out):
    explorer.report(store, out / "page.html", figures=out / "figures")
    before = files_of(out)
    for page in (out / "page.html", os.devnull):  # the second gets as far as the figures
        with pytest.raises(explorer.ExplorerError, match="too large"), files_limited_to(1000):
            explorer.report(store, page, figures=out / "figures")
        assert files_of(out) == before


@pytest.mark.skipif(not CAN_ISOLATE, reason="mounting a small disk needs root")
def test_a_querys_file_survives_a_full_disk(store, out):
    script = f"""mount -t tmpfs -o size=8k none {out}; cd {out}; echo old > a.csv; echo > full
        "$@" -o a.csv 2>&1 || echo "status $?"; cat a.csv; ls -A"""
    query = [sys.executable, "-m", "explorer", "query", store, "SELECT * FROM trials"]
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", *query]
    error, *rest = subprocess.check_output(command, text=True).splitlines()
    assert "Cannot write a.csv: No space left on device" in error
    assert rest == ["status 1", "old", "a.csv", "full"]


def test_init_can_be_run_again_after_a_failed_write(out):
    with pytest.raises(explorer.ExplorerError, match="too large"), files_limited_to(5000):
        explorer.init(out)
    assert not files_of(out)
    assert len(explorer.init(out)) == 7


@pytest.mark.slow
def test_an_export_that_runs_out_of_room_loses_nothing(store, out):
    file = out / "studies.db"
    with pytest.raises(explorer.ExplorerError, match="Make room"), files_limited_to(20_000):
        explorer.export_optuna(store, str(file))
    assert not files_of(out)
    assert explorer.export_optuna(store, str(file))["added"].sum() == 6
    plant(store, lambda trial: 0.1, seeds=100, memory=3)
    limit = files_limited_to(file.stat().st_size)
    with pytest.raises(explorer.ExplorerError, match="Make room"), limit:
        explorer.export_optuna(store, str(file))
    explorer.export_optuna(store, str(file))
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("SELECT count(*) FROM trials").fetchone() == (106,)


def test_links_and_permissions_are_kept(out):
    (out / "link").symlink_to("real")
    (out / "plain").touch()
    write_output(out / "link", b"first")
    assert (out / "real").stat().st_mode == (out / "plain").stat().st_mode
    (out / "real").chmod(0o640)
    write_output(out / "link", b"second")
    assert (out / "link").is_symlink() and (out / "real").read_bytes() == b"second"
    assert stat.S_IMODE((out / "real").stat().st_mode) == 0o640


def test_standard_output_may_be_a_pipe_or_a_file_that_the_shell_holds(store, out):
    sql = "SELECT count(*) AS n FROM trials"
    command = [sys.executable, "-m", "explorer", "query", store, sql, "--format=csv"]
    command += ["-o", "/dev/stdout"]
    assert subprocess.check_output(command) == b"n\n6\n"
    with (out / "log").open("ab", buffering=0) as log:
        log.write(b"before\n")
        subprocess.check_call(command, stdout=log)
        log.write(b"after\n")
    assert (out / "log").read_bytes() == b"before\nn\n6\nafter\n"


def test_a_file_that_cannot_be_renamed_over_is_written_in_place(out, monkeypatch):
    def refuse(path, data):
        raise OSError(errno.EBUSY, "as for a file that is mounted into a container")

    monkeypatch.setattr("explorer.store.files.replace_file", refuse)
    (file := out / "page").write_bytes(b"old")
    with pytest.raises(explorer.ExplorerError, match="too large"), files_limited_to(10):
        write_output(file, bytes(100))
    assert file.read_bytes() == b"old"
    for data in (b"much longer", b"short"):
        write_output(file, data)
        assert file.read_bytes() == data


def test_a_killed_writes_file_goes_with_the_next_output(out):
    aged(out / f".explorer-{'a' * 32}.tmp", hours=2)
    kept = aged(out / f".explorer-{'b' * 32}.tmp", hours=0), aged(out / ".mine.tmp", hours=2)
    write_output(out / "page", b"new")
    assert set(out.iterdir()) == {*kept, out / "page"}


@pytest.mark.parametrize("command", ["compact", "sweep"])
def test_only_stale_unfinished_files_leave_a_store(tmp_path, command):
    space = SPACE | {"training": {"steps": 2}}
    sweep_locally(space, tmp_path)
    kept = set()
    for folder in tmp_path.iterdir():
        aged(folder / f".explorer-{'a' * 32}.tmp", hours=2)
        kept.add(aged(folder / f".explorer-{'b' * 32}.tmp", hours=0.5))
        kept.add(aged(folder / ".mine.tmp", hours=2))
    if command == "compact":
        explorer.compact(tmp_path)
    else:
        explorer.sweep(space, store=tmp_path, report=False, progress=False)
    assert set(tmp_path.glob("*/.*")) == kept


def test_a_writer_that_was_paused_for_hours_loses_nothing(tmp_path, monkeypatch):
    replace, folder = Path.replace, Store(tmp_path).folder

    def after_a_pause(unfinished, target):
        monkeypatch.setattr(Path, "replace", replace)
        os.utime(unfinished, (0, 0))
        folder.remove_stale()
        assert not unfinished.exists()
        replace(unfinished, target)

    monkeypatch.setattr(Path, "replace", after_a_pause)
    folder.write("trials", "name", b"rows")
    assert files_of(tmp_path) == {tmp_path / "trials/name": b"rows"}
