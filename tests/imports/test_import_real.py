"""Other people's result files, which are not part of this repository. See docs/contributing.md."""

import hashlib
import os
from pathlib import Path

import pytest

import explorer

DATA = Path(os.environ.get("EXPLORER_TEST_DATA", Path(__file__).parents[3] / "shared/data"))
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} does not exist")
PPO = {"lr": "actor_lr", "loss": "percentile_normalized_return", "by": "alg_type,env_name"}


def page_of(store, **options):
    return explorer.report(store, store.with_suffix(".html"), **options).read_text("utf-8")


def test_nested_json_with_bare_nan(tmp_path):
    flags = {"lr": "config.opt.lr", "loss": "history.train_loss", "seed": "config.run_id"}
    file, store = DATA / "step-back/mnist_mlp-2.json", tmp_path / "store"
    result = explorer.import_results(file, store=store, by="config.opt.name", **flags)
    assert (result.trials, result.diverged) == (48, 3)
    sql = 'SELECT * FROM sensitivity ORDER BY "config.opt.name"'
    belief, bound = explorer.query(store, sql, target=0.2).rows(named=True)
    names = "best_lr", "best_loss", "basin_low", "basin_high", "basin_width", "edge_lr"
    expected = [1e-3, 0.02609, 3.16e-5, 3.16e-2, 3, 10]
    assert [belief[name] for name in names] == pytest.approx(expected, rel=2e-3)
    # One of three seeds still reaches the target at 0.1, so half do at 10^−1.25.
    expected = [1e-3, 0.02278, 1e-6, 10**-1.25]
    assert [bound[name] for name in names[:4]] == pytest.approx(expected, rel=2e-3)
    assert bound["basin_low_open"]
    assert "3.16e-5 to 3.16e-2" in page_of(store, target=0.2)


@pytest.mark.slow
def test_scores_with_the_best_of_three_other_settings(tmp_path):
    file, store = DATA / "ppo/data_expected_over_seeds.csv", tmp_path / "store"
    with pytest.raises(explorer.InputError, match=r"(?=.*critic_lr)(?=.*gae_lambda)(?=.*ent_coef)"):
        explorer.import_results(file, store=store, maximize=True, **PPO)
    over = "critic_lr,gae_lambda,ent_coef"
    result = explorer.import_results(file, store=store, maximize=True, best_over=over, **PPO)
    assert (result.trials, result.curves) == (12_205, 35)
    curves = explorer.query(store, "SELECT * FROM sensitivity")
    assert dict(curves["best_lr"].value_counts().rows()) == {1e-4: 25, 1e-5: 8, 1e-3: 1, 1e-2: 1}
    assert curves.filter(best_lr=1e-5)["best_at_end"].all()
    peak = curves.filter(alg_type="lambda_ac", env_name="ant")["best_loss"].item()
    assert peak == pytest.approx(1.4085, abs=1e-4)
    assert "the best lr is the lowest tried" in page_of(store)


@pytest.mark.slow
def test_an_optuna_storage_is_left_as_it_was(tmp_path):
    file, store = DATA / "optuna/sample_db.sqlite3", tmp_path / "store"
    before = hashlib.sha256(file.read_bytes()).digest(), sorted(file.parent.iterdir())
    result = explorer.import_results(
        file, store=store, lr="lr", by="optimizer", study="pytorch_simple"
    )
    assert (result.trials, result.skipped) == (25, {"pruned": 75})
    [best] = explorer.query(
        store, "SELECT loss, optimizer, lr FROM trials ORDER BY loss DESC LIMIT 1"
    ).rows()
    assert best == (0.946875, "Adam", pytest.approx(0.013999, abs=1e-6))
    assert "binned" in page_of(store)
    assert (hashlib.sha256(file.read_bytes()).digest(), sorted(file.parent.iterdir())) == before


def test_a_tune_experiment(tmp_path):
    flags = {"lr": "config.lr", "loss": "score", "by": "config.optimizer"}
    assert explorer.import_results(DATA / "ray-tune", store=tmp_path / "store", **flags).trials == 3
    sql = """SELECT lr FROM trials WHERE "config.optimizer" = 'adam'"""
    assert explorer.query(tmp_path / "store", sql).item() == pytest.approx(0.054137348, abs=1e-9)
    assert "rmsprop" in page_of(tmp_path / "store")


def test_an_export_whose_lr_column_is_empty(tmp_path):
    flags = {"lr": "learning_rate", "loss": "epoch/val_loss"}
    with pytest.raises(explorer.InputError, match="is empty"):
        explorer.import_results(DATA / "wandb/wandb_export.csv", store=tmp_path / "store", **flags)
    assert not (tmp_path / "store").exists()
