"""The executor that needs no Ray, and what a sweep says about the kernels that ran."""

import logging
import signal
import sys
import threading

import pytest
import yaml

import explorer
from explorer.cli import main
from explorer.execution import rows
from explorer.execution.local import LocalExecutor
from explorer.kernels import cpu
from explorer.kernels.limits import DoesNotFit
from explorer.store import Store
from tests.support.building import SPACE
from tests.support.commands import run

SMALL = SPACE | {"lr": [1e-3, 1e9], "seeds": 2, "training": {"steps": 20}}
# When and where a trial ran, and how long it took.
INCIDENTAL = "written_at", "seconds"


def without(folder, module, code="raise ImportError('not installed')"):
    (folder / "hidden").mkdir()
    (folder / "hidden" / f"{module}.py").write_text(code)
    return {"PYTHONPATH": str(folder / "hidden")}


@pytest.mark.slow
def test_it_gives_the_rows_that_ray_gives_and_never_imports_ray(tmp_path):
    space = SMALL | {
        "architecture": ["lru", "gru", "torch.nn:Linear"],
        "probes": "moments",
        "refine": {"max_trials": 12},
    }
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
    sweep = "sweep", "space.yaml", "--no-report", "--store"
    on_ray = run(tmp_path, *sweep, "ray", "--workers", "1")
    hidden = without(tmp_path, "ray", "raise SystemExit('imported ray')")
    local = run(tmp_path, *sweep, "local", "--executor", "local", **hidden)
    assert (on_ray.returncode, local.returncode) == (0, 0), on_ray.stderr + local.stderr
    orders = {"trials": "", "history": ", step", "probes": ", step, quantity, part"}
    for table, order in orders.items():
        sql = f"SELECT * FROM {table} ORDER BY trial_id{order}"
        a, b = (
            explorer.query(tmp_path / store, sql).drop(INCIDENTAL, strict=False)
            for store in ("ray", "local")
        )
        assert a.height > 12 and a.equals(b), table


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "cause"),
    [("raise ImportError('not installed')", "not installed"), ("__version__ = '3.1.0'", "3.1.0")],
)
def test_a_missing_or_untested_ray_is_explained(tmp_path, code, cause):
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(SMALL))
    result = run(tmp_path, "sweep", "space.yaml", **without(tmp_path, "ray", code))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert cause in result.stderr and "--executor local" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"executor": "lokal"}, "Did you mean 'local'"),
        ({"executor": "local", "address": "10.0.0.1:6379"}, "--address needs Ray"),
        ({"executor": "local", "workers": 2}, "--workers needs Ray"),
        ({"executor": "local", "pack_timeout": 5}, "--pack-timeout needs Ray"),
    ],
)
def test_options_that_need_ray_are_refused(tmp_path, options, message):
    with pytest.raises(explorer.InputError, match=message):
        explorer.sweep(SMALL, store=tmp_path / "store", **options)
    assert not (tmp_path / "store").exists()


def test_a_layer_too_wide_for_its_kernel_records_the_reference_and_says_so_once(
    tmp_path, monkeypatch, caplog
):
    def narrow(cell, inputs, input_weight, state_weight, *rest, dense=cpu.dense):
        if state_weight.shape[2] > 8:
            raise DoesNotFit("The kernel holds LSTM layers of up to 8 units")
        return dense(cell, inputs, input_weight, state_weight, *rest)

    monkeypatch.setattr(cpu, "dense", narrow)
    space = SMALL | {"architecture": {"name": "lstm", "hidden": [8, 9, 12]}, "memory": [2, 4]}
    explorer.sweep(space, store=tmp_path, executor="local", device="cpu", report=False)
    sql = "SELECT DISTINCT architecture_hidden, kernels FROM trials ORDER BY 1"
    assert explorer.query(tmp_path, sql).rows() == [(8, "cpu"), (9, "reference"), (12, "reference")]
    assert caplog.text.count("LSTM layers of up to 8 units") == 1


def test_only_the_command_dedicates_its_process(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("explorer.training.process.dedicate_process", lambda: calls.append(1))
    monkeypatch.setattr(LocalExecutor, "owns_process", False)  # so that it is put back
    monkeypatch.setattr(logging.getLogger("explorer"), "handlers", [])
    monkeypatch.chdir(tmp_path)
    explorer.sweep(SMALL, store="function", executor="local", device="cpu", report=False)
    assert not calls
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(SMALL))
    command = "explorer sweep space.yaml --executor local --device cpu --no-report"
    monkeypatch.setattr("sys.argv", command.split())
    with pytest.raises(SystemExit) as ended:
        main()
    assert (ended.value.code, calls) == (0, [1])


def interfering(monkeypatch, action):
    """Run `action` before every pack but the first, and return the list of packs."""
    packs, train = [], rows.train_to_rows

    def watched(pack, *arguments):
        packs.append(pack)
        if packs[1:]:
            action()
        return train(pack, *arguments)

    monkeypatch.setattr(rows, "train_to_rows", watched)
    return packs


def sweep_many(store):
    space = SMALL | {"memory": list(range(2, 12))}
    return explorer.sweep(space, store=store, executor="local", report=False)


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda: signal.raise_signal(signal.SIGTERM), KeyboardInterrupt),
        (lambda: sys.exit(0), explorer.ExplorerError),
    ],
)
def test_a_sweep_that_is_ended_says_so_and_keeps_its_packs(tmp_path, monkeypatch, action, error):
    packs = interfering(monkeypatch, action)
    with pytest.raises(error):
        sweep_many(tmp_path)
    assert explorer.query(tmp_path, "SELECT * FROM trials").height == len(packs[0])


def test_training_stops_when_the_store_takes_no_more(tmp_path, monkeypatch):
    has_failed = threading.Event()

    def append(*_):
        has_failed.set()
        raise explorer.ExplorerError("Cannot write")

    monkeypatch.setattr(Store, "append", append)
    packs = interfering(monkeypatch, has_failed.wait)
    with pytest.raises(explorer.ExplorerError, match="Cannot write"):
        sweep_many(tmp_path)
    assert len(packs) <= 3


def test_reusing_trials_under_another_target_is_said(tmp_path, caplog):
    for target, count in (None, 0), (None, 0), (0.3, 1):
        space = SMALL | {"task": {"name": "teacher_student", "target": target}}
        explorer.sweep(space, store=tmp_path, executor="local", report=False)
        assert caplog.text.count("stored with another target") == count
