"""A store and an output file are given in the same ways to every command."""

import json
from pathlib import Path

import polars as pl
import pytest
import typer
from typer.testing import CliRunner

import explorer
from explorer.cli import app
from tests.support.planted import plant

# Each command's words before and after a store that is given by position, and its function.
READERS = {
    "status": ([], [], "status"),
    "query": ([], ["SELECT 1"], "query"),
    "report": ([], [], "report"),
    "predict": ([], ["--memory", "8"], "predict"),
    "export": ([], ["--optuna", "sqlite:///studies.db"], "export_optuna"),
    "compact": ([], [], "compact"),
    "logs": ([], ["3fa9c2"], "logs"),
}
WRITERS = {
    "sweep": (["quickstart"], [], "sweep"),
    "compare": ([], ["--architecture", "gru"], "compare"),
    "import": (["results.csv"], ["--lr", "lr"], "import_results"),
}
COMMANDS = READERS | WRITERS


class Called(Exception):
    """Ends a command at its call of the Python interface, and holds that call's arguments."""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def invoke_with(command, *words):
    before, after, _ = COMMANDS[command]
    return invoke(command, *before, *words, *after)


@pytest.fixture
def call_of(monkeypatch):
    """Return the positional and the named arguments that a command passes to its function."""

    def stop(*arguments, **options):
        raise Called(arguments, options)

    def call_of(command, *words):
        monkeypatch.setitem(vars(explorer), COMMANDS[command][2], stop)
        with pytest.raises(Called) as called:
            invoke_with(command, *words)
        return called.value.args

    return call_of


def test_every_command_that_has_a_store_is_tested_here():
    assert set(typer.main.get_command(app).commands) - set(COMMANDS) == {"list", "init", "doctor"}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_store_is_given_by_position_or_by_flag_or_both(call_of, command):
    arguments, options = expected = call_of(command, "runs/a")
    assert (options["store"] if command in WRITERS else arguments[0]) in ("runs/a", ["runs/a"])
    assert call_of(command, "--store", "runs/a") == expected
    assert call_of(command, "runs/a", "--store", "./runs/a/") == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_two_different_stores_are_refused_without_showing_credentials(command):
    with pytest.raises(explorer.InputError) as refusal:
        invoke_with(command, "runs/a", "--store", "s3://key:secret@bucket/b")
    assert "runs/a as an argument, and s3://bucket/b with --store. Keep one" in str(refusal.value)


@pytest.mark.parametrize("command", READERS)
def test_a_command_that_reads_asks_for_a_missing_store(command):
    with pytest.raises(explorer.InputError, match=r"--store"):
        invoke_with(command)


@pytest.mark.parametrize("words", [["a"], ["--store", "a"], ["a", "--store", "a"]], ids=" ".join)
def test_query_asks_for_missing_sql(words):
    with pytest.raises(explorer.InputError, match="Give both a store and a query"):
        invoke("query", *words)


def test_sweep_and_compare_have_default_stores(call_of):
    assert call_of("sweep")[1]["store"] is None
    assert call_of("compare")[1]["store"] == "runs/compare"


@pytest.mark.parametrize("command", ["query", "predict", "report"])
def test_the_flag_is_repeated_to_read_several_stores(call_of, command):
    assert call_of(command, "--store", "a", "--store", "b")[0][0] == ["a", "b"]


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("stray", ["4", "seeds=2", "task.path=data/text"])
def test_a_stray_word_does_not_become_a_new_store(command, stray):
    with pytest.raises(explorer.InputError, match="write --store before it"):
        invoke_with(command, stray)
    assert not list(Path().iterdir())


def test_a_folder_that_exists_needs_no_slash(call_of):
    Path("kept").mkdir()
    assert call_of("sweep", "kept")[1]["store"] == "kept"


@pytest.mark.parametrize("flag", ["-o", "--output", "--report"])
def test_a_reports_file_is_named_alike_on_every_command_that_writes_one(call_of, flag):
    assert call_of("report", "a", flag, "page.html")[0][1] == Path("page.html")
    for command in ("sweep", "compare"):
        assert call_of(command, flag, "page.html")[1]["report"] == Path("page.html")
        with pytest.raises(explorer.InputError, match="contradict each other"):
            invoke_with(command, flag, "page.html", "--no-report")


def test_status_writes_files_as_query_does():
    plant(Path("store"), lambda trial: None if trial.lr == 1 else 0.1, lr=[0.125, 1], seeds=1)
    for name in ("a.txt", "a.json", "a.parquet", "a.csv", "a.md", "a.tex"):
        assert invoke("status", "--store", "store", "-o", name).stdout == ""
    text = invoke("status", "store").stdout
    assert "1 trial: planted" in text and Path("a.txt").read_text("utf-8") == text
    (sweep,) = json.loads(invoke("status", "store", "--format", "json").stdout)
    assert json.loads(Path("a.json").read_text("utf-8")) == [sweep]
    assert pl.read_parquet("a.parquet")["errors"].to_list() == [sweep["errors"]]
    assert pl.read_csv("a.csv").select("completed", "failed").rows() == [(1, 1)]


@pytest.mark.parametrize("command", ["status", "compact", "export", *WRITERS])
def test_a_second_store_is_refused_where_only_one_is_taken(command):
    with pytest.raises(explorer.InputError, match="takes one store"):
        invoke_with(command, "--store", "runs/a", "--store", "runs/b")


def test_a_report_without_its_flag_does_not_become_a_store():
    with pytest.raises(explorer.InputError, match="write -o before it"):
        invoke_with("sweep", "reports/a.html")
