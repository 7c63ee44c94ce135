"""No two different settings share an id, and stores in which they did get their rows back."""

import itertools
import json
import random
import shutil
from pathlib import Path

import polars as pl
import pytest

import explorer
from explorer.store import Store
from tests.support.building import space_of
from tests.support.sweeps import sweep_planted

RUNS = "scheduler,lr,loss\nNone,0.01,0.9\nNone,0.1,0.8\n,0.01,0.2\n,0.1,0.1\n"
ROWS = [(None, 0.1, 0.1), (None, 0.01, 0.2), ("None", 0.1, 0.8), ("None", 0.01, 0.9)]
SQL = "SELECT scheduler, lr, loss FROM trials ORDER BY loss"


@pytest.fixture
def released(tmp_path):
    """What release 0.1.0 wrote for `RUNS`, with --bins 1: four rows under two ids."""
    return shutil.copytree(Path(__file__).parents[1] / "stores/shared_ids", tmp_path / "store")


def test_none_and_a_blank_survive_two_imports_and_compact(bring, ask, tmp_path):
    assert [bring(RUNS, by="scheduler").added for _ in range(2)] == [4, 0]
    explorer.compact(tmp_path / "store")
    assert ask(SQL) == ROWS
    assert set(ask("SELECT scheduler, best_loss FROM sensitivity")) == {(None, 0.1), ("None", 0.8)}
    studies = explorer.export_optuna(tmp_path / "store", str(tmp_path / "studies.db"))
    assert studies["study"].n_unique() == 2 and studies["added"].to_list() == [2, 2]


def test_a_released_store_gets_its_rows_back(released, bring, ask):
    def assert_whole():
        assert ask(SQL) == ROWS
        assert ask("SELECT import_bins FROM sensitivity") == [(1,), (1,)]
        assert explorer.status(released)["completed"].to_list() == [4]

    assert pl.read_parquet(released / "trials")["trial_id"].n_unique() == 2
    assert_whole()
    assert bring(RUNS, by="scheduler").added == 0
    explorer.compact(released)
    assert_whole()
    assert pl.read_parquet(released / "trials")["trial_id"].n_unique() == 4
    assert not Store(released).outdated("trials")


def test_importing_again_restores_what_the_releases_compact_deleted(released, bring, ask):
    (file,) = released.glob("trials/*")
    pl.read_parquet(file).unique("trial_id", maintain_order=True).write_parquet(file)
    assert bring(RUNS, by="scheduler").added == 2
    assert ask(SQL) == ROWS


def test_an_old_store_and_a_new_one_count_each_run_once(released, tmp_path):
    (source := tmp_path / "runs.csv").write_text(RUNS)
    explorer.import_results(source, store=tmp_path / "new", lr="lr", loss="loss", by="scheduler")
    assert explorer.query([released, tmp_path / "new"], SQL).rows() == ROWS


@pytest.mark.parametrize(
    "names",
    [("a", "b"), ("Opt", "opt"), ("optimizer", "Task_Metric"), ("architecture", "optimizer")],
)
@pytest.mark.parametrize("role", ["by", "best_over"])
def test_every_pair_of_values_keeps_its_own_trial(bring, ask, tmp_path, names, role):
    values = [None, "None", "none", "nan", "True", "1", "runs", "null"]
    pairs = list(itertools.product(values, repeat=2))
    random.Random(0).shuffle(pairs)
    runs = [dict(zip(names, pair, strict=True), lr=0.1, loss=i) for i, pair in enumerate(pairs)]
    for part in runs[:20], runs:
        bring(json.dumps(part), "runs.json", **{role: names})
    explorer.compact(tmp_path / "store")
    assert ask("SELECT loss FROM trials ORDER BY loss") == [(i,) for i in range(len(pairs))]
    labels = ask("SELECT DISTINCT method_label FROM sensitivity")
    assert len(labels) == (len(pairs) if role == "by" else 1)


def table_of(values):
    return "s,lr,loss\n" + "".join(f"{value},0.1,{loss}\n" for loss, value in enumerate(values))


@pytest.mark.parametrize(
    ("values", "stored"), [(["EU", "NA"], ["EU", None]), (["EU", "NA", ""], ["EU", "NA", None])]
)
def test_a_word_for_a_missing_value_is_a_setting_beside_another(bring, ask, values, stored):
    bring(table_of(values), by="s")
    assert ask("SELECT s FROM trials ORDER BY loss") == [(value,) for value in stored]


@pytest.mark.parametrize(
    "values", [["true", "FALSE"], ["0.10", "1e-3"], ["1.0", "2"], ["1.0", "0.5"]]
)
def test_a_column_that_gains_a_word_doubles_no_run(bring, ask, values):
    bring(table_of(values), by="s")
    assert [bring(table_of([*values, "None"]), by="s").added for _ in range(2)] == [1, 0]
    assert len(set(ask("SELECT method_label FROM sensitivity"))) == 3


def test_versions_that_read_as_one_number_are_named(bring):
    with pytest.raises(explorer.InputError, match="'s' spells one value in several ways"):
        bring(table_of(["1.1", "1.10"]), by="s")
    (note,) = bring("s,lr,loss\n1.1,0.1,1\n1.10,0.2,2\n", by="s").notes
    assert "1.1 and 1.10 are one setting" in note


def test_a_blank_task_is_not_pooled_with_one_of_its_name(bring):
    with pytest.raises(explorer.InputError, match="both blanks and the task 'unnamed'"):
        bring(RUNS.replace("None", "unnamed"), task="scheduler")


def test_a_functions_settings_that_read_alike_stay_apart(ask, tmp_path):
    values = [None, "none", 1, "1", 1.0, True, "true"]
    space = {"train": lambda config: 0, "lr": [0.1], "seeds": 1}
    sweep_planted(space | {"config": {"x": values, "y": [1, 2]}}, tmp_path / "store", lambda _: 0.1)
    curves = ask("SELECT landscape_id, method_label FROM sensitivity", against="config_y")
    assert [len(set(column)) for column in zip(*curves, strict=True)] == [len(values)] * 2


def test_true_is_not_taken_for_a_default_of_one():
    class Rule:
        def __init__(self, params, lr, mode=1):
            pass

    first, second = space_of(optimizer={"name": Rule, "mode": [1, True]}).curves()
    assert first.id != second.id and len({first.optimizer, second.optimizer}) == 2
