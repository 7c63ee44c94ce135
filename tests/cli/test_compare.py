"""`explorer compare`, and the field's store that ships for it."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import explorer
from explorer import InputError
from explorer.api.comparing import SHIPPED, comparison_space
from explorer.api.replay_trial import stored_trial
from explorer.cli import app
from explorer.space import load_space
from explorer.store import Store
from explorer.training import train_pack
from tests.support import cells
from tests.support.browser import chromium, opened
from tests.support.sweeps import planting, run_locally, sweep_planted

FIELD = SHIPPED / "small"
MIXER = f"{Path(explorer.__file__).parent}/examples/my_mixer.py:ForgetGate"


def test_the_shipped_store_is_small_whole_and_of_use():
    assert sum(file.stat().st_size for file in FIELD.rglob("*.*")) < 5e6
    plan = explorer.dry_run("field", store=FIELD)
    assert (plan.missing, plan.refining, plan.seeding) == (0, 0, 0)
    curves = explorer.query(FIELD, "SELECT * FROM sensitivity")
    assert curves.height == 32 and not curves["failed"].sum()
    shares = curves.group_by("task").agg(pl.col("learned").mean())["learned"]
    assert shares.is_between(0.25, 0.75).all()
    assert not explorer.query(FIELD, "SELECT * FROM verdicts")["unmatched"].count()


@pytest.mark.slow
def test_a_sample_of_the_shipped_store_trains_to_the_same_losses():
    """Each rival on each task. The lr is low, since near the edge rounding changes a result."""
    trials = explorer.query(FIELD, "SELECT * FROM trials WHERE lr = 0.001 AND seed < 5")
    sample = trials.sort("trial_id").unique("curve_id", keep="first")
    assert sample.height == 32
    again = [
        train_pack([stored_trial([Store(FIELD)], key)[0]]).final_loss[0]
        for key in sample["trial_id"]
    ]
    np.testing.assert_allclose(again, sample["loss"], rtol=0.02, atol=1e-3)


def matrix_of(text):
    _, rivals, _, *rows = (line.split() for line in text.splitlines())
    return {row[0]: dict(zip(rivals[1:], row[1:], strict=True)) for row in rows}


@pytest.mark.slow
def test_a_member_of_the_field_gets_its_verdicts_with_no_training(tmp_path):
    result = run_locally(tmp_path, "compare", "--architecture", "gla")
    assert result.exit_code == 0, result.exception
    losses, table = (matrix_of(part) for part in result.stdout.split("\n\n")[:2])
    assert result.stdout.startswith("The tuned loss of gla,")
    assert len(table) == len(losses) == 4 and len(table["parity"]) == 7
    assert losses["associative_recall"]["lru"] == "better"
    assert table["associative_recall"]["lru"] == "wider"
    assert losses["parity"]["deltanet[-1,1]"] == "worse"
    assert table["teacher_student"]["lru"] == "narrower"
    assert table["parity"]["attention"] == "equal*"
    with chromium() as browser, opened(browser, tmp_path / "reports/compare-gla.html") as visit:
        assert not visit.complaints
        first = visit.page.locator("table").first
        assert first.bounding_box()["y"] < 150
        entry = first.locator("tr", has_text="against lru").locator("td").first.inner_text()
    assert all(word in entry for word in ("wider", "width 0.00", "accuracy", "parameters", "state"))
    again = explorer.compare(architecture="gla", store=tmp_path / "runs/compare", report=False)
    assert again.ran == 0 and again.verdicts.height == 28
    assert len(list(tmp_path.glob("runs/compare/trials/*"))) == len(list(FIELD.glob("trials/*")))


@pytest.mark.slow
def test_only_the_newcomer_is_trained_and_a_twin_is_not_told_apart(tmp_path):
    """The newcomer's planted losses are those of `min_gru`, from other seeds."""
    shutil.copytree(FIELD, tmp_path / "store")
    twin = explorer.query(FIELD, "SELECT * FROM trials WHERE architecture = 'min_gru'").sort("lr")
    curves = twin.with_columns(loss=(pl.col("loss") / pl.col("target_loss")).fill_null(9))
    curves = curves.partition_by("task", "seed", as_dict=True)

    def loss_of(trial):
        own = curves[trial.curve.task.name, (trial.seed + 1) % 5]
        ratio = np.interp(np.log(trial.lr), np.log(own["lr"]), own["loss"])
        return float(ratio) * (trial.curve.task.target or 0.5)

    space = comparison_space(None, None, "rg_lru", {}, "small")
    ran = sweep_planted(space, tmp_path / "store", loss_of)
    assert {trial.curve.architecture.name for trial in ran} == {"rg_lru"}
    found = explorer.compare(architecture="rg_lru", store=tmp_path / "store", report=False).verdicts
    assert set(found.filter(rival="min_gru")["verdict"]) <= {"equal", "open"}
    assert (
        found.filter(task="associative_recall", rival="attention")["verdict"].item() == "narrower"
    )


@pytest.mark.slow
@pytest.mark.parametrize("outcome", [np.nan, None], ids=["diverged", "failed"])
def test_a_newcomer_with_no_result_gets_no_verdict(tmp_path, outcome):
    with planting(lambda trial: outcome):
        result = run_locally(tmp_path, "compare", "--architecture", "rg_lru")
    assert result.exit_code == 1
    assert result.stdout.count("every trial of the newcomer diverged or failed") == 4
    assert result.stdout.startswith("On ") and "against each rival" not in result.stdout
    page = (tmp_path / "reports/compare-rg_lru.html").read_text()
    assert page.index("diverged or failed on") < page.index("<table")


@pytest.mark.slow
def test_a_mixer_gets_the_fields_blocks_and_one_convolution(caplog):
    def newcomer(mixer, **options):
        return load_space(comparison_space(mixer, None, None, options, "small")).architectures[0]

    plain, (rival, *_) = newcomer(MIXER), load_space("field").architectures
    for name in "parameters", "layers", "convolution", "feed_forward", "residual", "block_norm":
        assert getattr(plain, name) == getattr(rival, name)
    assert newcomer(cells.GatedDeltaNet).convolution == 0 and "of its own" in caplog.text
    assert newcomer(cells.GatedDeltaNet, convolution=2).convolution == 2


def test_the_full_suite_plans_every_rival():
    space = load_space(comparison_space(None, None, "gru", {}, "full"))
    assert len(space.architectures) == 16 and space.more_seeds.versus == "gru"
    assert len({(it.parameters, it.layers, it.convolution) for it in space.architectures}) == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Name one newcomer"),
        (["--architecture", "gru", "--mixer", MIXER], "Name one newcomer"),
        (["--architecture", "grru"], "Did you mean 'gru'"),
        (["--architecture", "gru", "--suite", "big"], "Choose from: small, full"),
        (["--architecture", "gru", "--set", "training.steps=9"], "The suite itself is fixed"),
        (["--architecture", "gla", "--set", "heads=[1, 2]"], "several newcomers"),
        (["--mixer", "gru"], "is not a class"),
    ],
)
def test_refusals_write_nothing(tmp_path, flags, words):
    result = CliRunner().invoke(app, ["compare", *flags, "--store", str(tmp_path / "store")])
    assert isinstance(result.exception, InputError) and words in str(result.exception)
    assert not list(tmp_path.iterdir())
