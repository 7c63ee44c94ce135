"""An import changes no lr, unless a curve is plainly a random search."""

import math
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

import explorer
from explorer.imports.binning import is_random

TYPED = [
    [1],
    [1, 3],
    [1, 2, 5],
    [1, 2.5, 5, 7.5],
    [1, 1.5, 2, 3, 4, 5, 6, 8],
    [1, 2, 3, 4, 5, 6, 7, 8, 9],
]


def printed(lrs, digits):
    return sorted({float(f"{lr:.{digits - 1}e}") for lr in lrs})


def some_grid(rng):
    """Geometric or typed, perhaps with gaps, and perhaps scaled as for a model's width."""
    if rng.random() < 0.5:
        lrs = 10 ** (np.arange(rng.integers(3, 60)) / rng.uniform(1, 25) + rng.uniform(-7, -4))
    else:
        digits = TYPED[rng.integers(len(TYPED))]
        lrs = np.outer(10.0 ** np.arange(-6, rng.integers(-4, 1)), digits).ravel()
        lrs = lrs[rng.random(len(lrs)) < rng.choice([0.6, 1])] * rng.choice([1, rng.uniform(1, 10)])
    return printed([*lrs, 1e-8], rng.integers(2, 7))


@pytest.mark.slow
def test_any_grid_keeps_every_best_lr(bring, ask):
    rng, rows, best = np.random.default_rng(0), [], {}
    for curve in range(1500):
        lrs = some_grid(rng)
        best[curve] = lrs[rng.integers(len(lrs))]
        rows += [(curve, lr, 1 + math.log10(lr / best[curve]) ** 2) for lr in lrs]
    bring(pl.DataFrame(rows, ["curve", "lr", "loss"], orient="row").write_csv(), by="curve")
    assert dict(ask("SELECT curve, best_lr FROM sensitivity")) == approx(best, rel=1e-9)
    assert ask("SELECT count(*) FROM points") == [(len(rows),)]


@pytest.mark.slow
def test_a_log_uniform_sample_of_thirty_or_more_is_binned():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        drawn = 10 ** rng.uniform(-6, rng.uniform(-4, 0), rng.choice([30, 35, 60, 200]))
        lrs = printed(drawn, rng.choice([3, 4, 6, 10]))
        assert is_random(np.array(lrs)), lrs


def two_roundings():
    rows = [
        f"{4**size},{batch},{2 ** (-k / 2):.{digits}g},{200 + (k - 19 + 2 * size) ** 2 + batch}"
        for size in range(3)
        for batch, digits in ((32, 3), (64, 4), (128, 2))
        for k in range(12, 23)
    ]
    return "\n".join(["tokens,batch,lr,loss", *rows])


def test_lrs_that_differ_only_by_rounding_are_one(bring, ask):
    with pytest.raises(explorer.InputError, match="differ in: batch"):
        bring(two_roundings(), memory="tokens")
    assert bring(two_roundings(), memory="tokens", best_over="batch").notes == []
    assert ask("SELECT best_lr, lrs, best_lr_lower FROM sensitivity") == [
        (lr, 11, None) for lr in (0.00138, 0.00276, 0.00552)
    ]
    assert ask("SELECT best_lr_exponent FROM scaling") == [(approx(0.5, abs=0.005),)]


def test_seeds_are_pooled_across_roundings_but_close_lrs_that_were_meant_are_not(bring, ask):
    rows = "0.0156,0,1\n0.01562,1,2\n0.015625,2,6\n0.001,0,4\n0.00102,0,5\n0.0014,1,6"
    bring(f"lr,seed,loss\n{rows}", seed="seed")
    assert ask("SELECT lr, loss FROM points") == [
        (0.001, 4),
        (0.00102, 5),
        (0.0014, 6),
        (0.0156, 2),
    ]


def test_each_curve_is_judged_on_its_own_and_a_bins_runs_are_not_seeds(bring, ask):
    drawn = [*10 ** np.random.default_rng(0).uniform(-5, -1, 90)]
    lrs = {"drawn": [*drawn, drawn[0]], "grid": [1e-4, 2e-4, 3e-4, 1e-3]}
    rows = [f"{how},{lr},{1 + i / 100}" for how, own in lrs.items() for i, lr in enumerate(own)]
    result = bring("\n".join(["how,lr,loss", *rows]), by="how")
    assert result.trials == 95 and "On 1 of 2 curves the lrs are binned" in result.notes[0]
    sql = "SELECT lrs, import_bins, best_loss_lower, interval_note FROM sensitivity ORDER BY how"
    binned, grid = ask(sql)
    assert binned[:3] == (9, 2, None) and "not seeds" in binned[3]
    assert grid[:2] == (4, None)


def test_importing_again_changes_the_bins_and_adds_nothing(bring, ask):
    flags = {"memory": "tokens", "best_over": "batch"}
    for bins, lrs in (2, 4), (None, 4), (0, 11):
        bring(two_roundings(), bins=bins, **flags)
        assert ask("SELECT lrs FROM sensitivity") == [(lrs,)] * 3
    assert ask("SELECT count(*) FROM trials") == [(99,)]


def test_a_store_that_a_release_binned_wrongly_is_put_right(bring, ask, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stores/format_1_binned", tmp_path / "store")
    assert ask("SELECT lrs, best_loss_lower FROM sensitivity") == [(4, None)] * 3
    result = bring(two_roundings(), memory="tokens", best_over="batch")
    assert (result.trials, result.added) == (99, 0)
    assert ask("SELECT best_lr, import_bins FROM sensitivity") == [
        (lr, None) for lr in (0.00138, 0.00276, 0.00552)
    ]


def test_single_precision_and_a_fine_grid_within_a_coarse_one_are_not_random():
    rng = np.random.default_rng(0)
    typed = np.outer(10.0 ** np.arange(-5, 0), TYPED[-1]).ravel()
    for _ in range(200):
        assert not is_random(rng.choice(typed, 11, replace=False).astype(np.float32).astype(float))
        centre = rng.uniform(-4, -2)
        fine = np.logspace(centre - 0.3, centre + 0.3, 7), np.linspace(0.5, 2, 7) * 10**centre
        assert not any(is_random(np.append(np.logspace(-5, -1, 10), it)) for it in fine)
