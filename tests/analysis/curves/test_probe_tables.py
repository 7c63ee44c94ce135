"""From a search space's `probes` to the tables, through the dispatcher but with no Ray."""

import numpy as np
import pytest

import explorer
from tests.support.building import SPACE
from tests.support.sweeps import sweep_locally

SMALL = SPACE | {
    "memory": [2, 4],
    "lr": [1e-2, 1e10],
    "architecture": {"name": "complex_diagonal", "parameters": 25},
    "seeds": 3,
    "training": {"steps": 10},
}


def stages(store):
    sql = "SELECT probe, stage, count(DISTINCT trial_id) FROM probes GROUP BY 1, 2 ORDER BY 1, 2"
    return explorer.query(store, sql).rows()


@pytest.mark.slow
def test_asking_for_probes_later_fills_in_only_what_is_missing(tmp_path):
    assert len(sweep_locally(SMALL, tmp_path)) == 12
    before = explorer.query(tmp_path, "SELECT * FROM trials ORDER BY trial_id")
    assert set(before["architecture_hidden"]) == {4} and set(before["parameters"]) == {25}

    ran = sweep_locally(SMALL | {"probes": {"name": "sharpness", "stage": "start"}}, tmp_path)
    assert len(ran) == 12 and not any(trial.probe_request.needs_training for trial in ran)
    assert stages(tmp_path) == [("sharpness", "start", 12)]

    ran = sweep_locally(SMALL | {"probes": ["sharpness", "gsc"]}, tmp_path)
    assert sorted(trial.lr for trial in ran if trial.probe_request.needs_training) == [1e-2] * 6
    assert stages(tmp_path) == [
        (probe, *counted)
        for probe in ("gsc", "sharpness")
        for counted in (("end", 6), ("start", 12))
    ]
    assert not sweep_locally(SMALL | {"probes": ["sharpness", "gsc"]}, tmp_path)
    assert explorer.query(tmp_path, "SELECT * FROM trials ORDER BY trial_id").equals(before)


@pytest.mark.slow
def test_probes_filled_in_equal_those_taken_in_the_first_run(tmp_path):
    probed = SMALL | {"probes": ["moments", "updates", "effective_depth"]}
    for space, store in ((probed, "once"), (SMALL, "twice"), (probed, "twice")):
        sweep_locally(space, tmp_path / store)
    assert not sweep_locally(probed, tmp_path / "once")
    sql = "SELECT value FROM probes ORDER BY trial_id, stage, quantity, part"
    once, twice = (
        explorer.query(tmp_path / store, sql)["value"].to_numpy() for store in ("once", "twice")
    )
    assert np.isfinite(once).sum() > 100
    np.testing.assert_allclose(once, twice, rtol=1e-4)


@pytest.mark.slow
def test_a_curves_probe_is_the_median_at_its_best_lr(tmp_path):
    sweep_locally(SMALL | {"probes": "sharpness"}, tmp_path)
    where = "WHERE quantity = 'sharpness' AND stage = 'end' AND memory = 4"
    values = explorer.query(tmp_path, f"SELECT value FROM probes {where}")["value"]
    row = explorer.query(
        tmp_path, f"SELECT lr, value, seeds, edge_lr FROM probe_curves {where}"
    ).row(0)
    assert row == pytest.approx((1e-2, values.median(), 3, 1e4))


@pytest.mark.slow
def test_a_task_with_no_memory_runs_along_depth(tmp_path):
    mlp = {"name": "mlp", "layers": [1, 2, 4]}
    sweep_locally(
        SMALL | {"task": "static", "memory": None, "architecture": mlp, "probes": "gsc"}, tmp_path
    )
    assert explorer.query(tmp_path, "SELECT memory, curves FROM scaling").rows() == [(None, 3)]
    trials = explorer.query(
        tmp_path, "SELECT accuracy, train_loss FROM trials WHERE status = 'completed'"
    )
    assert trials.height == 9 and trials.null_count().row(0) == (0, 0)
    assert "Scaling with layers" in explorer.report(tmp_path, tmp_path / "page.html").read_text(
        "utf-8"
    )
