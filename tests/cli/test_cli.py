"""Commands that need no Ray: refusals, queries and listings."""

import json

import polars as pl
import pytest

from explorer.catalog import CATALOG
from tests.support.commands import forbidding, run
from tests.support.planted import plant


@pytest.fixture
def light(tmp_path, tmp_path_factory):
    """Runs a command that must not import torch or Ray, which is what keeps it quick."""
    environment = forbidding(tmp_path_factory.mktemp("modules"), "torch", "ray")
    optimizer = {"name": "sgd", "label": "=1+1"}
    plant(tmp_path / "store", lambda trial: trial.lr, lr=[0.125, 1], optimizer=optimizer)
    return lambda *arguments: run(tmp_path, *arguments, **environment)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "quickstrat"], "Did you mean 'quickstart'"),
        (["sweep", "quickstart", "--set", "lr.min=0"], "--set lr.min=0: lr.min: 0 is not allowed"),
        (["sweep", "quickstart", "--device", "gpu"], "Choose from: auto, cpu, cuda"),
        (["sweep", "quickstart", "--report", "store"], "store is a folder"),
        (["sweep", "quickstart", "--report", "x.pdf"], "A report is HTML"),
        (["report", "store", "-o", "x.csv"], "A report is HTML"),
        (["sweep", "quickstart", "--store", "/dev/null/x"], "a file is in the way"),
        (["sweep", "quickstart", "--store", "/proc/x"], "Cannot write to the store"),
        (["query", "~nobody-here/x", "SELECT 1"], "There is no store"),
        (["query", "nowhere", "SELECT 1"], "There is no store at nowhere"),
        (["query", "store", "SELEC 1"], "Cannot run the query"),
        (["query", "store", "SELECT * FROM trails"], "Did you mean 'trials'"),
        (["query", "store", "SELECT basin_widht FROM sensitivity"], "Did you mean 'basin_width'"),
        (["query", "store", "SELECT 1", "--format", "xml"], "Choose from: table, csv"),
        (["report", "store", "--where", "lr >"], "Cannot run --where"),
        (["report", "store", "--where", "lr > 5"], "no trial meets the condition"),
        (["list", "lsmt"], "Did you mean 'lstm'"),
    ],
)
def test_refusals(light, tmp_path, arguments, message):
    result = light(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


@pytest.mark.slow
def test_query_formats(light, tmp_path):
    sql = "SELECT optimizer_label AS label, best_lr, edge_lr FROM sensitivity"
    row = {"label": "=1+1", "best_lr": 0.125, "edge_lr": None}
    assert json.loads(light("query", "store", sql, "--format", "json").stdout) == [row]
    assert light("query", "store", sql).stdout.splitlines()[2].split() == ["=1+1", "0.125", "null"]
    light("query", "store", sql, "-o", "out/a.parquet")
    assert pl.read_parquet(tmp_path / "out/a.parquet").to_dicts() == [row]
    light("query", "store", sql, "-o", "a.csv")
    assert (tmp_path / "a.csv").read_text() == "label,best_lr,edge_lr\n'=1+1,0.125,\n"


@pytest.mark.slow
def test_report(light, tmp_path):
    assert light("report", "store").stdout == "reports/store.html\n"
    assert (tmp_path / "reports/store.html").stat().st_size > 500_000


def test_list_shows_every_component_with_its_defaults(light):
    listing = light("list").stdout
    assert all(f"{name}:" in listing for entries in CATALOG.values() for name in entries)
    assert ["betas", "[0.9,", "0.999]"] in [line.split()[:3] for line in listing.splitlines()]
