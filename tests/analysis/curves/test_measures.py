"""The measures, on curves whose answers are worked out by hand."""

import math
import statistics

import numpy as np
import pytest
from pytest import approx

from explorer.errors import InputError
from tests.support.planted import plant, tables

NAN = math.nan


def decade(lr):
    return round(math.log10(lr))


def measured(folder, losses, **options):
    """One curve at lr 1e-5, 1e-4, ...; a list in place of a loss gives one for each seed."""
    losses = [loss if isinstance(loss, list) else [loss] for loss in losses]
    lrs = [10.0 ** (index - 5) for index in range(len(losses))]
    plant(
        folder,
        lambda trial: losses[decade(trial.lr) + 5][trial.seed],
        lr=lrs,
        seeds=len(losses[0]),
        **options,
    )
    return tables(folder).sensitivity.row(0, named=True)


def assert_has(row, **expected):
    assert {name: row[name] for name in expected} == approx(expected)


def test_an_ordinary_curve(tmp_path):
    assert_has(
        measured(tmp_path, [1.9, 0.4, 0.1, 0.5, 1.5, 4.1, NAN]),
        best_lr=1e-3,
        best_loss=0.1,
        learned=True,
        basin_low=10**-4.5,
        basin_high=10**-1.5,
        basin_width=3,
        edge_lr=10**-0.5,
        sensitivity=(1.8 + 0.3 + 0 + 0.4 + 1.4 + 1.9 + 1.9) / 7,
        best_at_end=False,
        basin_low_open=False,
        basin_high_open=False,
        diverged=1,
    )


def test_sensitivity_is_wortsmans(tmp_path):
    assert measured(tmp_path, [2, 1, 1.5, NAN], initial=3.0)["sensitivity"] == approx(0.875)


def test_all_diverged(tmp_path):
    assert_has(
        measured(tmp_path, [NAN, NAN, NAN]),
        best_lr=None,
        best_loss=math.inf,
        learned=False,
        basin_low=None,
        basin_width=0,
        edge_lr=None,
        sensitivity=0,
        diverged=3,
    )


def test_never_learned_still_has_an_edge(tmp_path):
    row = measured(tmp_path, [1.99, 1.95, 3.9, 4.1])
    assert_has(row, best_lr=None, learned=False, basin_high=None, basin_width=0, edge_lr=10**-2.5)


def test_the_edge_is_measured_from_the_baseline_when_that_is_higher(tmp_path):
    assert measured(tmp_path, [0.1, 1.9, 2.1], initial=0.5)["edge_lr"] == approx(10**-3.5)


@pytest.mark.parametrize("end", ["low", "high"])
def test_best_at_an_end(tmp_path, end):
    losses = [0.1, 0.3, 1.0]
    row = measured(tmp_path, losses if end == "low" else losses[::-1])
    assert_has(row, best_at_end=True, basin_width=1.5, edge_lr=None)
    assert (row["basin_low_open"], row["basin_high_open"]) == (end == "low", end == "high")
    assert row[f"basin_{end}"] == row["best_lr"]


def test_two_dips_give_the_basin_of_the_lower(tmp_path):
    row = measured(tmp_path, [1, 0.3, 0.3, 0.3, 0.9, 0.2, 1])
    assert_has(row, best_lr=1, basin_low=10**-0.5, basin_high=10**0.5)


def test_nan_first_is_neither_the_best_nor_the_edge(tmp_path):
    row = measured(tmp_path, [NAN, 0.2, 0.3, NAN])
    assert_has(row, best_lr=1e-4, basin_low=10**-4.5, edge_lr=10**-2.5)


def test_one_lr_and_one_seed(tmp_path):
    assert_has(
        measured(tmp_path, [0.2]),
        best_lr=1e-5,
        basin_width=0,
        basin_low_open=True,
        basin_high_open=True,
        edge_lr=None,
        sensitivity=0,
        seeds=1,
    )


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        ([0.1, 0.3, NAN], 0.3),
        ([0.1, NAN, NAN], math.inf),
        ([0.1, 0.3], 0.2),
        ([0.1, NAN], math.inf),
        ([0.1, NAN, NAN, NAN], math.inf),
        ([0.1, 0.3, None], 0.2),
        ([0.1, None, None], None),
    ],
)
def test_diverged_seeds_count_as_infinite_and_failed_ones_not_at_all(tmp_path, seeds, expected):
    row = measured(tmp_path, [seeds])
    assert_has(row, best_loss=expected, failed=seeds.count(None))


def test_an_lr_with_no_result_is_in_no_basin(tmp_path):
    assert_has(measured(tmp_path, [1, 0.2, None, 0.3, 1]), basin_width=1, failed=1)


def test_a_curve_that_only_failed_claims_nothing(tmp_path):
    assert_has(measured(tmp_path, [None, None]), learned=None, basin_width=None, failed=2)


def walk(lrs, seeds, initial=2.0, target=0.5):
    """The definitions, step by step, for the (lr, seed) losses of three seeds."""
    losses = [statistics.median(row) for row in seeds]
    best = losses.index(min(losses))

    def half_way(limit, step):
        shares, at = [statistics.mean(loss <= limit for loss in row) for row in seeds], best
        while 0 <= at + step < len(lrs) and shares[at + step] > 0.5:
            at += step
        if not 0 <= at + step < len(lrs):
            return None
        part = (shares[at] - 0.5) / (shares[at] - shares[at + step])
        return lrs[at] * (lrs[at + step] / lrs[at]) ** part

    def scored(seed):
        others = [statistics.mean(row[:seed] + row[seed + 1 :]) for row in seeds]
        return seeds[others.index(min(others))][seed]

    learned = losses[best] <= target
    return {
        "best_loss": statistics.median(map(scored, range(3))),
        "basin_low": (half_way(target, -1) or lrs[0]) if learned else None,
        "basin_high": (half_way(target, 1) or lrs[-1]) if learned else None,
        "edge_lr": half_way(2 * initial, 1) if losses[best] <= 2 * initial else None,
        "sensitivity": statistics.mean(
            min(x, initial) - min(losses[best], initial) for x in losses
        ),
    }


def test_random_curves_on_an_uneven_grid_match_a_plain_walk(tmp_path):
    rng = np.random.default_rng(0)
    lrs = sorted(float(f"{lr:.3g}") for lr in 10 ** rng.uniform(-5, 1, 7))
    losses = np.exp(rng.normal(0, 2, (200, 7, 3)))
    losses[rng.random(losses.shape) < 0.2] = NAN
    plant(
        tmp_path,
        lambda trial: losses[int(trial.curve.memory) - 1, lrs.index(trial.lr), trial.seed],
        lr=lrs,
        seeds=3,
        memory=list(range(1, 201)),
    )
    curves = np.where(np.isnan(losses), math.inf, losses)
    for row, curve in zip(tables(tmp_path).sensitivity.rows(named=True), curves, strict=True):
        assert_has(row, **walk(lrs, curve.tolist()))


def moving_basin(trial):
    """At memory 10^m: best at 10^(-1-m), learned down to 1e-6, diverged from 10^(1-m)."""
    offset = decade(trial.lr) + decade(trial.curve.memory) + 1
    if trial.curve.memory == 10_000 or decade(trial.lr) < -6:
        return 1.99
    return NAN if offset >= 2 else 1.0 if offset == 1 else 0.1 if offset == 0 else 0.4


def landscape(folder, **space):
    space = {"lr": {"min": 1e-8, "max": 10, "per_decade": 1}} | space
    return tables(plant(folder, moving_basin, **space)).scaling.row(0, named=True)


def test_scaling_recovers_planted_exponents(tmp_path):
    assert_has(
        landscape(tmp_path, memory=[1, 10, 100, 10_000, 100_000]),
        best_lr_exponent=approx(-1, abs=0.03),  # each optimum is fitted, so it is not exact
        basin_high_exponent=-1,
        edge_exponent=-1,
        width_slope=-1,
        horizon=100,
        horizon_open=False,
        curves_learned=4,
    )


def test_two_memories_give_no_exponent_and_an_open_horizon(tmp_path):
    row = landscape(tmp_path, memory=[1, 10])
    assert_has(row, edge_exponent=None, width_slope=None, horizon=10, horizon_open=True)
    assert_has(row, transfer_lr=1e-2, transfer_regret=0.15)


def test_open_ends_stay_out_of_the_fits(tmp_path):
    row = landscape(tmp_path, memory=[1, 10, 100], lr={"min": 1e-3, "max": 10, "per_decade": 1})
    assert_has(row, best_lr_exponent=None, width_slope=None, basin_high_exponent=-1)


def test_a_landscape_that_never_learned(tmp_path):
    assert_has(landscape(tmp_path, memory=10_000), horizon=None, transfer_regret=None)


def test_the_horizon_stops_at_a_memory_with_no_result(tmp_path):
    plant(
        tmp_path,
        lambda t: {4: 0.1, 8: None, 16: 0.1, 32: 1.0}[t.curve.memory],
        memory=[4, 8, 16, 32],
    )
    assert_has(tables(tmp_path).scaling.row(0, named=True), horizon=4, horizon_open=True)


def test_data_files_are_labelled_by_name(tmp_path):
    paths = [tmp_path / name for name in ("a.txt", "b.txt", "old/b.txt")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(path) * 100)
    plant(tmp_path / "store", lambda trial: 0.1, task={"name": "text", "path": paths})
    labels = sorted(tables(tmp_path / "store").scaling["task_label"])
    assert labels[0] == "text (content=a.txt)"
    assert labels[1] != labels[2] and labels[2].startswith("text (content=b.txt#")


def test_text_has_no_horizon(tmp_path):
    (tmp_path / "book.txt").write_text("abc" * 1000)
    task = {"name": "text", "path": str(tmp_path / "book.txt")}
    assert_has(landscape(tmp_path, memory=[1, 10], task=task), horizon=None, curves_learned=2)


def test_transfer_regret_interpolates_within_the_common_range(tmp_path):
    plant(tmp_path, lambda t: {1e-4: 0.1, 1e-2: 0.5}[t.lr], memory=2, lr=[1e-4, 1e-2])
    plant(tmp_path, lambda t: {1e-3: 0.2, 1e-1: 0.3}[t.lr], memory=4, lr=[1e-3, 1e-1])
    assert_has(tables(tmp_path).scaling.row(0, named=True), transfer_lr=1e-3, transfer_regret=0.1)


def test_another_target_moves_the_basin(tmp_path):
    measured(tmp_path, [1.9, 0.4, 0.1, 0.4, 1.5])
    assert tables(tmp_path, target=0.2).sensitivity["basin_width"].item() == approx(1)


def test_another_axis_takes_the_place_of_memory(tmp_path):
    plant(
        tmp_path,
        lambda trial: NAN if trial.lr * trial.curve.architecture.hidden**2 > 2 else 0.1,
        architecture={"name": "lru", "hidden": [1, 10, 100]},
        memory=[2, 4],
        lr={"min": 1e-6, "max": 10, "per_decade": 1},
    )
    scaling = tables(tmp_path, against="architecture_hidden").scaling
    assert scaling["memory"].to_list() == [2, 4]
    assert scaling["edge_exponent"].to_list() == approx([-2, -2])
    with pytest.raises(InputError, match="Did you mean 'architecture_hidden'"):
        _ = tables(tmp_path, against="architecture_hiden").scaling


def test_settings_are_never_pooled_and_their_labels_differ(tmp_path):
    optimizers = [{"name": "sgd", "clip": [None, 1]}, {"name": "adam", "label": "mine"}]
    plant(tmp_path, lambda trial: 0.1, optimizer=optimizers, training={"steps": [10, 20]})
    curves = tables(tmp_path).sensitivity
    assert curves.select("optimizer_label", "training_label").rows() == [
        (optimizer, f"steps={steps}")
        for optimizer in ("mine", "sgd (clip=none)", "sgd (clip=1)")
        for steps in (10, 20)
    ]


def test_auto_options_are_numbers_that_split_no_landscape(tmp_path):
    found = tables(plant(tmp_path, lambda trial: 0.1, memory=[2, 100]))
    assert found.scaling["task_length"].to_list() == [None]
    assert "task_length" in found.scaling["auto"].item()
    assert found.sensitivity["task_length"].to_list() == [32, 300]
    assert found.trials.collect()["task_length"].to_list() == [32, 300]
