"""Laws in several axes, on grids whose optima are planted."""

import json
import math

import numpy as np
import polars as pl
import pytest
from pytest import approx

import explorer
from explorer.analysis.stats.vertex import vertices
from explorer.analysis.trials.sizes import is_size
from explorer.reports import Report
from tests.support.commands import run
from tests.support.planted import plant, tables
from tests.support.scaling_grids import AXES, BATCHES, LRS, grid, imported, optimum
from tests.support.sweeps import sweep_planted

FAR = {"N": 1e10, "D": 1e12, "context": 81920}
OWN_LRS = {"min": 1e-6, "max": 1, "per_decade": 4}


def exponents(store, quantity="lr"):
    laws = explorer.query(store, f"SELECT * FROM laws WHERE quantity = '{quantity}'")
    return {law["axis"]: law for law in laws.rows(named=True)}


@pytest.fixture(scope="module")
def sizes(tmp_path_factory):
    runs = grid(["N", "D"], np.random.default_rng(0), noise=0.001)
    return imported(tmp_path_factory.mktemp("sizes"), runs, ["N", "D"]), runs


@pytest.mark.slow
@pytest.mark.parametrize("strays", [0, 0.1])
@pytest.mark.parametrize("axes", [["N", "D"], ["N", "D", "context"]], ids=["two", "three"])
def test_intervals_from_one_seed_hold_the_optimum_ten_times_beyond_the_data(tmp_path, axes, strays):
    rng, count = np.random.default_rng(len(axes)), 200
    grids = (
        grid(axes, rng, strays=strays, batches=BATCHES[::2], lrs=LRS[::2]) for _ in range(count)
    )
    runs = pl.concat(own.with_columns(study=pl.lit(f"s{i}")) for i, own in enumerate(grids))
    store, at = imported(tmp_path, runs, axes, task="study"), {axis: FAR[axis] for axis in axes}
    advice, laws = explorer.predict(store, at=at), explorer.query(store, "SELECT * FROM laws")
    truth = 10 ** (optimum(at) + rng.normal(0, strays, (count, 2)))
    assert advice["extrapolation"].to_numpy() == approx(10)
    for index, name in enumerate(["lr", "bs"]):
        lower, upper = (advice[f"{name}_{end}"].to_numpy() for end in ("lower", "upper"))
        covered = ((lower <= truth[:, index]) & (truth[:, index] <= upper)).mean()
        print(name, covered, np.median(np.log10(upper / lower)))
        assert covered >= 0.93 and np.median(np.log10(upper / lower)) < 1.5
        for axis in axes:
            own, planted = laws.filter(quantity=name, axis=axis), AXES[axis][1 + index]
            holds = (own["exponent_lower"] <= planted) & (planted <= own["exponent_upper"])
            print(" ", axis, own["exponent"].mean(), own["exponent"].std(), holds.mean())
            assert own["exponent"].mean() == approx(planted, abs=0.04) and holds.mean() >= 0.93


@pytest.mark.parametrize("steeper", [1, 4])
def test_a_flat_optimum_is_found_better_than_by_its_best_run(steeper):
    rng = np.random.default_rng(steeper)
    x, true = np.tile(np.arange(-2, 2, 0.15), (300, 1)), rng.uniform(-0.5, 0.5, 300)
    away = x - true[:, None]
    y = 2.3 + 0.03 * away**2 * np.where(away > 0, steeper, 1) + rng.normal(0, 0.003, x.shape)
    fitted, best_run = vertices(x, y).place - true, x[0, y.argmin(1)] - true
    assert (fitted**2).mean() < (best_run**2).mean() / 4


def test_a_large_model_gets_an_lr_and_a_batch_and_the_check(sizes):
    store, _ = sizes
    flags = "--at", "N=7B", "--at", "d=1e12"
    [row] = json.loads(run(store.parent, "predict", "store", *flags, "--format=json").stdout)
    assert np.log10([row["lr"], row["bs"]]) == approx(optimum({"N": 7e9, "D": 1e12}), abs=0.1)
    assert (row["N"], row["D"], row["extrapolation"], row["holdout_axis"]) == (7e9, 1e12, 10, "D")
    assert row["batch_retuned"] and 0 <= row["holdout_regret"] < 0.004
    assert row["edge_lr"] / row["lr"] == approx(12, rel=0.5)


def test_a_size_is_never_a_rival_and_finite_blow_ups_mark_the_edge(sizes):
    store, runs = sizes
    found = tables(store)
    assert found.comparison.is_empty() and set(found.ranking["loss_rank"]) == {1}
    assert found.sensitivity["blown_up"].sum() == (runs["loss"] == 6.6).sum() > 100
    for curve in found.sensitivity.drop_nulls("edge_lr").rows(named=True):
        best = optimum({"N": curve["N"], "D": curve["D"]})[0]
        assert math.log10(curve["edge_lr"]) == approx(best + 1.08, abs=0.08)
    page = Report(found).page("grid").partition("<script>")[0]
    assert "best lr follows" in page and "was retuned" in page and "blew up but stayed" in page
    assert not any(text in page for text in ("is best at", "best loss measured", "Ranking"))


def test_methods_are_compared_at_each_size_and_the_planner_agrees(tmp_path):
    from explorer.planning.contests import contenders_of
    from tests.support.building import space_of

    def loss_of(trial):
        architecture = trial.curve.architecture
        floor = 1 / architecture.hidden + 0.02 * (architecture.name == "gru")
        return floor + 0.1 * (math.log10(trial.lr) + 3) ** 2 + 1e-4 * trial.seed

    def pairs(folder, entries):
        plant(tmp_path / folder, loss_of, architecture=entries, lr=OWN_LRS, seeds=3)
        space = space_of(architecture=entries, seeds={"min": 3, "max": 5})
        contests = {own[0].contest for own in contenders_of(space).values()}
        found = tables(tmp_path / folder).comparison
        assert found.height == sum(math.comb(len(contest.members), 2) for contest in contests)
        return found

    both = pairs("both", [{"name": name, "hidden": [8, 16]} for name in ("gru", "lstm")])
    assert both.select("architecture_hidden", "best_loss_verdict").rows() == [
        (8, "b is better"),
        (16, "b is better"),
    ]
    by_hand = [{"name": "gru", "hidden": 9}, {"name": "lstm", "hidden": 8}]
    labelled = [{"name": "gru", "hidden": size, "label": f"g{size}"} for size in (8, 16)]
    assert pairs("by_hand", by_hand).height == pairs("labelled", labelled).height == 1


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("N D n_params tokens_B model_size config.d_model hiddenSize n_layer seq_len", True),
        ("architecture_hidden architecture_parameters training_steps config_width epochs", True),
        ("batch_size step_size warmup_steps params.momentum architecture_base_hidden wd", False),
        ("task_length optimizer_ns_steps kernel_size method head_dim version seed C", False),
        ("ns_steps optimizer.steps max_precond_dim patience_epochs top_n adam_d", False),
    ],
)
def test_sizes_are_known_by_their_names(names, expected):
    assert [name for name in names.split() if is_size(name) != expected] == []


def test_optima_beyond_the_grid_do_not_flatten_the_law(tmp_path):
    runs = grid(["N", "D"], np.random.default_rng(1), 0.0003, batches=[64], lrs=LRS[LRS < 4e-3])
    laws = exponents(imported(tmp_path, runs, ["N", "D"]))
    assert laws["N"]["bound_curves"] >= 3 and not laws["N"]["batch_retuned"]
    assert [laws[axis]["exponent"] for axis in "ND"] == approx([-0.7, 0.3], abs=0.06)


def test_wild_cells_are_left_out_and_named(tmp_path):
    def moved(place):
        return {(1e8, 4e9): -0.9, (1e9, 1e11): 0.8}.get(tuple(place.values()), 0)

    runs = grid(["N", "D"], np.random.default_rng(2), 0.001, batches=[64], moved=moved)
    store = imported(tmp_path, runs, ["N", "D"])
    assert [exponents(store)[axis]["exponent"] for axis in "ND"] == approx([-0.7, 0.3], abs=0.05)
    sql = "SELECT N, D FROM optima WHERE quantity = 'lr' AND counts_as = 'wild' ORDER BY N"
    assert explorer.query(store, sql).rows() == [(1e8, 4e9), (1e9, 1e11)]
    assert "2 wild curves" in explorer.predict(store, at={"N": 2e9, "D": 1e11})["note"].item()


def test_axes_that_move_together_have_no_exponents_and_predict_only_along_their_line(tmp_path):
    places = [(size, 20 * size) for size in (5e7, 1e8, 2e8, 4e8, 1e9)]
    runs = grid(["N", "D"], np.random.default_rng(3), 0.0003, batches=[64], places=places)
    store = imported(tmp_path, runs, ["N", "D"])
    for law in exponents(store).values():
        assert law["exponent"] is None and "cannot separate" in law["note"]
    along, off = ({"N": 5e9, "D": tokens} for tokens in (1e11, 1e12))
    lr = explorer.predict(store, at=along)["lr"].item()
    assert math.log10(lr) == approx(optimum(along)[0], abs=0.1)
    [row] = explorer.predict(store, at=off).rows(named=True)
    assert row["lr"] is None and "N and D move together" in row["note"]
    with pytest.raises(explorer.InputError, match="add --at D=NUMBER"):
        explorer.predict(store, at={"N": 5e9})
    assert "cannot separate" in Report(tables(store)).page("ray")


def test_the_check_gives_the_loss_that_a_bend_costs(tmp_path):
    def moved(place):
        return 0.5 * (place["N"] == 1e9)

    runs = grid(["N", "D"], np.random.default_rng(4), 0, batches=[64], moved=moved)
    law = exponents(imported(tmp_path, runs, ["N"], memory="D"))["N"]
    assert (law["holdout_at"], law["holdout_error"]) == approx((1e9, -0.5), abs=0.03)
    assert law["holdout_regret"] == approx(0.035 * 0.5**2, rel=0.15)


def test_width_and_memory_are_fitted_together_and_agree_with_each_landscape(tmp_path):
    def loss_of(trial):
        best = 0.3 / trial.curve.architecture.hidden / trial.curve.memory**0.5
        return min(0.1 + 0.2 * math.log10(trial.lr / best) ** 2, 1.9)

    architecture = {"name": "gru", "hidden": [8, 16, 32]}
    plant(tmp_path, loss_of, architecture=architecture, memory=[4, 16, 64], lr=OWN_LRS, seeds=1)
    [row] = explorer.predict(tmp_path, 256, at={"hidden": 128}).rows(named=True)
    assert row["lr"] == approx(0.3 / 128 / 16, rel=0.2) and row["method_label"] == "gru · sgd"
    assert explorer.predict(tmp_path, 256)["architecture_hidden"].to_list() == [8, 16, 32]
    one = "architecture_hidden = 16"
    [law] = (
        explorer.query(tmp_path, "SELECT * FROM laws", where=one)
        .filter(quantity="lr")
        .rows(named=True)
    )
    slope = explorer.query(tmp_path, "SELECT best_lr_exponent FROM scaling", where=one).item()
    assert law["exponent"] == approx(slope) == approx(-0.5, abs=0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--at", "M=1e9"], "'M' is not one"),
        (["--at", "N=big"], "needs a number"),
        (["--at", "N=1e9", "--at", "N=2e9"], "twice"),
        (["--at", "N=-1"], "above 0"),
    ],
)
def test_a_wrong_point_is_refused(sizes, flags, message):
    result = run(sizes[0].parent, "predict", "store", *flags)
    assert result.returncode == 2 and message in result.stderr


def of_two_optimizers(muon=lambda runs: runs):
    runs = grid(["N"], np.random.default_rng(5), 0.0003, batches=[64])
    better = muon(runs).with_columns(pl.col("loss") - 0.05, opt=pl.lit("muon"))
    return pl.concat([runs.with_columns(opt=pl.lit("adam")), better])


@pytest.mark.parametrize(
    ("runs", "by", "pairs"),
    [
        (of_two_optimizers(lambda runs: runs.with_columns(pl.col("N") * 1.01)), ["N"], 4),
        (of_two_optimizers(lambda runs: runs.filter(pl.col("N") > 1e8)), ["N"], 3),
        (of_two_optimizers().with_columns(h=pl.col("N").sqrt() // 1e4), ["N", "h"], 4),
        (of_two_optimizers().with_columns(model=pl.format("{}M", pl.col("N") / 1e6)), ["model"], 4),
    ],
    ids=["nearly equal", "partly shared", "with a shape", "as text"],
)
def test_optimizers_meet_at_each_size_however_it_is_given(tmp_path, runs, by, pairs):
    found = tables(imported(tmp_path, runs, ["opt", *by]))
    assert found.comparison["best_loss_difference"].abs().to_list() == approx([0.05] * pairs)
    if "N" in by:
        assert found.laws.filter(quantity="lr")["exponent"].to_list() == approx([-0.7] * 2, abs=0.1)
    assert "muon" in Report(found).page("sizes")


@pytest.mark.parametrize(
    ("name", "values", "cost", "advised"),
    [
        (
            "beta2",
            [0.8, 0.9, 0.97, 0.99, 0.997, 0.999],
            lambda v, _: math.log10(100 - 100 * v) ** 2,
            0.99,
        ),
        ("wd", [0, 0.01, 0.1, 1], lambda v, n: v if n > 2e8 else abs(v - 0.1) ** 0.5, 0),
        (
            "dropout",
            [0.03, 0.1, 0.2, 0.4, 0.7],
            lambda v, n: math.log10(v / (n / 1e10) ** 0.5) ** 2,
            0.7,
        ),
    ],
)
def test_a_setting_is_advised_on_its_own_scale(tmp_path, name, values, cost, advised):
    runs = grid(["N"], np.random.default_rng(6), 0, batches=[64]).rows(named=True)
    rows = [
        run | {name: float(value), "loss": run["loss"] + 0.02 * cost(value, run["N"])}
        for run in runs
        for value in values
    ]
    store = imported(tmp_path, pl.DataFrame(rows), ["N"], best_over=[name])
    [row] = explorer.predict(store, at={"N": 3e10}).rows(named=True)
    assert row[name] == approx(advised, abs=0.003) and (row[f"{name}_upper"] or 0) <= 1


def test_a_setting_of_tune_gets_a_law_beside_an_import(tmp_path):
    def loss_of(trial):
        memory, clip = trial.curve.memory, trial.curve.optimizer.clip
        away = math.log10(trial.lr * memory / 0.1), math.log10(clip * memory / 4)
        return min(0.1 + 0.1 * away[0] ** 2 + 0.05 * away[1] ** 2, 1.9)

    tune = {"seeds": 1, "ranges": {"clip": [0.03, 0.1, 0.3, 1, 3, 10]}}
    space = {"task": "teacher_student", "architecture": "lru", "optimizer": "sgd", "seeds": 1}
    space |= {"memory": [2, 4, 8, 16], "lr": {"min": 1e-4, "max": 1}, "tune": tune}
    sweep_planted(space, tmp_path / "store", loss_of)
    [row] = explorer.predict(tmp_path / "store", 40).rows(named=True)
    assert row["optimizer_clip"] == approx(0.1, rel=0.15)
    store = imported(tmp_path, grid(["N"], np.random.default_rng(7), 0, batches=[64]), ["N"])
    found = {axis: law["exponent"] for axis, law in exponents(store).items()}
    assert found == approx({"memory": -1, "N": -0.7}, abs=0.05)
    assert {law["method_label"] for law in exponents(store).values()} == {"grid", "lru · tuned sgd"}
