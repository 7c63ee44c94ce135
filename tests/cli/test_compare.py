"""`explorer compare`, and the field's store that ships for it."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import explorer
from explorer import InputError
from explorer.api.comparing import first_stage
from explorer.api.replay_trial import stored_trial
from explorer.api.suites import SHIPPED, SUITES, entered
from explorer.cli import app
from explorer.space import load_space
from explorer.store import Store
from explorer.training import train_pack
from tests.field import SPACES
from tests.support import cells
from tests.support.browser import chromium, opened
from tests.support.planted import plant
from tests.support.sweeps import planting, run_locally

FIELD = SHIPPED / "small"
MIXER = f"{Path(explorer.__file__).parent}/examples/my_mixer.py:ForgetGate"


def space_for(options=None, suite="small", **given):
    newcomers = (given.get(key) for key in ("mixer", "cell", "architecture", "optimizer"))
    return entered(*newcomers, options or {}, suite).space


def test_the_shipped_stores_are_small_and_name_no_folder():
    assert sum(file.stat().st_size for file in SHIPPED.rglob("*.*")) < 15e6
    assert not any(sweep.folder for name in SPACES for sweep in Store(SHIPPED / name).manifests)


@pytest.mark.slow
@pytest.mark.parametrize("folder", SPACES)
def test_a_shipped_store_is_whole_and_matched(folder):
    space = load_space(SPACES[folder]).declared
    for stage in first_stage(space), space:
        plan = explorer.dry_run(stage, store=SHIPPED / folder)
        assert (plan.missing, plan.refining, plan.seeding) == (0, 0, 0)
    assert not explorer.query(SHIPPED / folder, "SELECT * FROM sensitivity")["failed"].sum()
    assert not explorer.query(SHIPPED / folder, "SELECT * FROM verdicts")["unmatched"].count()


def test_on_each_synthetic_task_some_rivals_learn_and_some_do_not():
    curves = explorer.query(FIELD, "SELECT * FROM sensitivity WHERE task <> 'text'")
    shares = curves.group_by("task").agg(pl.col("learned").mean())["learned"]
    assert len(shares) == 4 and shares.is_between(0.1, 0.9).all()


@pytest.mark.slow
@pytest.mark.parametrize("folder", SPACES)
def test_a_sample_of_a_shipped_store_trains_to_the_same_losses(folder):
    """Each rival and each task. The lr is low, since near the edge rounding changes a result."""
    store = SHIPPED / folder
    trials = explorer.query(store, "SELECT * FROM trials WHERE lr = 0.001 AND seed < 5")
    trials = trials.sort("memory", "training_steps", "trial_id")
    methods = "architecture_label", "optimizer"
    sample = trials.filter(
        pl.struct(methods).is_first_distinct() | pl.col("task").is_first_distinct()
    )
    assert sample.height >= 8
    again = []
    for key in sample["trial_id"]:
        trial, space = stored_trial([Store(store)], key)
        again.append(train_pack([trial], space.files).final_loss[0])
    np.testing.assert_allclose(again, sample["loss"], rtol=0.02, atol=1e-3)


@pytest.mark.slow
def test_a_member_of_the_field_gets_one_answer_everywhere_with_no_training(tmp_path):
    result = run_locally(tmp_path, "compare", "--architecture", "kda")
    assert result.exit_code == 0, result.exception
    again = explorer.compare(architecture="kda", store=tmp_path / "runs/compare", report=False)
    own = again.verdicts.filter(method="kda")
    assert again.ran == 0 and own.height == 7 * 8 + 2 * 6
    assert set(again.verdicts["method"]) == {"kda", "kda 3:1"}
    assert len(list(tmp_path.glob("runs/compare/trials/*"))) == len(list(FIELD.glob("trials/*")))
    assert own.filter(task="teacher_student", rival="lru")["loss_verdict"].item() == "worse"

    own = own.filter(pl.col("rival") != "kda 3:1")
    better = own.filter(loss_verdict="better").height
    said = f"In tuned loss, kda is better in {better} of {own.height} comparisons"
    assert result.stdout.startswith(said) and "With longer memory" in " ".join(
        result.stdout.split()
    )
    printed = next(line for line in result.stdout.splitlines() if "against lstm" in line).split()[
        2:
    ]
    expected = again.verdicts.filter(rival="lstm")
    assert sorted(word.rstrip("*") for word in printed) == sorted(expected["loss_verdict"])
    with chromium() as browser, opened(browser, tmp_path / "reports/compare-kda.html") as visit:
        assert not visit.complaints
        opening = visit.page.locator(".verdicts")
        assert opening.bounding_box()["y"] < 150 and said in opening.inner_text()
        assert "did not recover an order" in opening.inner_text()
        cells = opening.locator("tr", has_text="against lstm").first.locator("td")
        assert cells.all_inner_texts() == printed
        assert "parameters" in cells.first.get_attribute("title")


@pytest.mark.slow
def test_an_optimizer_of_the_field_is_compared_on_each_model_and_budget(tmp_path):
    result = run_locally(tmp_path, "compare", "--optimizer", "muon")
    assert result.exit_code == 0 and "Speed-up at 200 steps" in result.stdout, result.exception
    again = explorer.compare(optimizer="muon", store=tmp_path / "runs/compare", report=False)
    found = again.verdicts
    assert again.ran == 0 and found.height == found["speedup"].count() == 2 * 2 * 3 * 3
    assert set(found["rival"]) == {"adamw", "soap", "schedule_free"}
    assert set(found["on"]) == {"lstm", "attention"} and set(found["steps"]) == {100, 200, 400}
    assert (found.filter(loss_verdict="better")["speedup"] > 1).all()
    assert (found.filter(loss_verdict="worse")["speedup"] < 1).all()


@pytest.mark.slow
def test_only_the_newcomer_is_trained_and_a_twin_is_not_told_apart(tmp_path):
    """The newcomer's planted losses are those of `lstm`, from other seeds."""
    twin = explorer.query(FIELD, "SELECT * FROM trials WHERE architecture = 'lstm'").sort("lr")
    curves = twin.with_columns(pl.col("loss").fill_null(9))
    curves, ran, first = curves.partition_by("task", "memory", "seed", as_dict=True), set(), []

    def loss_of(trial):
        ran.add(trial.curve.architecture.name)
        seed = trial.seed + 1 if trial.seed != 4 else 0
        own = curves[trial.curve.task.name, trial.curve.memory, seed if seed < 17 else 5]
        return float(np.interp(np.log(trial.lr), np.log(own["lr"]), own["loss"]))

    with planting(loss_of):
        found = explorer.compare(
            architecture="rg_lru",
            store=tmp_path,
            executor="local",
            report=False,
            first_table=first.append,
        ).verdicts
    assert ran == {"rg_lru", "hybrid"}
    assert first[0].height == found.height and first[0]["seeds"].max() == 5
    assert set(found.filter(rival="lstm")["loss_verdict"]) <= {"equal", "open"}
    assert set(found.filter(task="associative_recall", rival="attention")["loss_verdict"]) == {
        "worse"
    }


@pytest.mark.slow
@pytest.mark.parametrize("outcome", [np.nan, None], ids=["diverged", "failed"])
def test_a_newcomer_with_no_result_gets_no_verdict(tmp_path, outcome):
    with planting(lambda trial: outcome):
        result = run_locally(tmp_path, "compare", "--architecture", "rg_lru")
    assert result.exit_code == 1
    assert result.stdout.count("every trial of the newcomer diverged or failed") == 5
    assert result.stdout.startswith("On ") and "against" not in result.stdout
    page = (tmp_path / "reports/compare-rg_lru.html").read_text()
    assert page.index("diverged or failed on") < page.index("<table")


@pytest.mark.slow
def test_the_sentences_claim_nothing_where_the_newcomer_diverged(tmp_path):
    flags = "--set", "layers=1", "--set", "parameters=4000", "--set", "convolution=0"
    with planting(lambda trial: np.nan if trial.curve.memory == 64 else 0.001):
        result = run_locally(tmp_path, "compare", "--architecture", "gru", *flags, "--no-report")
    said = " ".join(result.stdout.split())
    assert (
        "That leaves out text (memory 64), associative_recall (memory 64), selective_copy" in said
    )
    assert "selective_copy (memory 16)" in said.partition("none beats it, on")[2].partition(".")[0]
    assert "every trial of the newcomer" not in said and "Nor on 3 other tasks." in said


@pytest.mark.slow
def test_a_dry_run_counts_the_rivals_as_trained_in_a_store_of_other_sweeps(tmp_path):
    plant(tmp_path / "runs/compare", lambda trial: 0.1)
    result = run_locally(tmp_path, "compare", "--architecture", "kda", "--dry-run")
    assert "already in the field's store, 0 to run" in result.stdout


@pytest.mark.slow
def test_a_mixer_gets_the_fields_blocks_and_one_convolution(caplog):
    def newcomer(mixer, **options):
        return load_space(space_for(options, mixer=mixer)).architectures[:3]

    single, deep, hybrid = newcomer(MIXER)
    rivals = load_space("field").architectures
    for name in "parameters", "layers", "convolution", "feed_forward", "residual", "block_norm":
        assert single.option(name) == rivals[0].option(name)
        assert deep.option(name) == hybrid.option(name) == rivals[-1].option(name)
    assert [item.name for item in hybrid.items] == [*["ForgetGate"] * 3, "attention"]
    single, deep, hybrid = newcomer(cells.GatedDeltaNet)
    assert single.convolution == deep.convolution == 0 and "of its own" in caplog.text
    assert [item.convolution for item in hybrid.items] == [0, 0, 0, 4]
    assert newcomer(cells.GatedDeltaNet, convolution=2)[0].convolution == 2


@pytest.mark.parametrize("suite", ["small", "full"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("gru", options) for options in ({}, {"layers": 4}, {"hidden": 8}, {"label": "Mine"})),
        ("gru", {"hidden": 8, "layers": 2}),
        ("gru", {"parameters": 9000}),
        ("gru", {"layers": 1, "parameters": 4000}),
        ("gru", {"label": "adamw"}),
        ("kda", {"heads": 2}),
        ("min_gru", {}),
        ("attention", {"qk_norm": True}),
    ],
)
def test_a_newcomer_meets_each_task_once_and_the_text_in_a_hybrid_too(name, options, suite):
    space = load_space(space_for(options, suite, architecture=name))
    rivals = load_space(SUITES["architecture"][suite])
    assert {curve.id for curve in rivals.curves()} <= {curve.id for curve in space.curves()}
    label, *hybrid = space.more_seeds.versus
    places = {(curve.task.name, curve.memory) for curve in rivals.curves()}
    assert not space.more_seeds.singles_out(space.optimizers[0][0])
    assert hybrid == [f"{label} 3:1"] * (name != "attention" and "layers" not in options)
    for called in label, *hybrid:
        met = [
            (curve.task.name, curve.memory)
            for curve in space.curves()
            if called == (curve.architecture.label or curve.architecture.name)
        ]
        assert sorted(met) == sorted(it for it in places if called == label or it[0] == "text")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Name one newcomer"),
        (["--architecture", "gru", "--mixer", MIXER], "Name one newcomer"),
        (["--architecture", "gru", "--optimizer", "sgd"], "Name one newcomer"),
        (["--architecture", "grru"], "Did you mean 'gru'"),
        (["--optimizer", "loin"], "Did you mean 'lion'"),
        (["--architecture", "gru", "--suite", "big"], "Choose from: small, full"),
        (["--optimizer", "lion", "--suite", "full"], "for an optimizer"),
        (["--architecture", "gru", "--set", "training.steps=9"], "The suite itself is fixed"),
        (["--architecture", "gla", "--set", "heads=[1, 2]"], "several newcomers"),
        (["--optimizer", "lion", "--set", "weight_decay=0.1"], "same tuning"),
        (["--optimizer", "torch.optim:Rprop"], "no argument `weight_decay`"),
        (["--architecture", "kda", "--set", "layers=4"], "on some tasks and not on others"),
        (["--architecture", "gru", "--set", "name=lstm"], "Name the newcomer by its flag"),
        (["--mixer", "gru"], "is not a class"),
    ],
)
def test_refusals_write_nothing(tmp_path, flags, words):
    result = CliRunner().invoke(app, ["compare", *flags, "--store", str(tmp_path / "store")])
    assert isinstance(result.exception, InputError) and words in str(result.exception)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_provisional_table_comes_first_and_stays_out_of_the_result(tmp_path):
    def loss_of(trial):
        return 1.9 + 0.1 * np.log10(trial.lr * 100) ** 2 + 0.05 * (trial.seed * 3 % 5)

    with planting(loss_of):
        result = run_locally(tmp_path, "compare", "--architecture", "rg_lru", "--no-report")
    assert result.exit_code == 0, result.exception
    assert "Provisional" in result.stderr and "higher?" in result.stderr
    assert result.stdout.startswith("In tuned loss, rg_lru") and "?" not in result.stdout
