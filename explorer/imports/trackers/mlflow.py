"""MLflow's `mlruns` folders and SQLite files.

MLflow's client is not used: it writes to what it opens, and refuses a database of another version.
"""

import itertools
import math
import sqlite3
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from explorer.imports.trackers.plain import text_of, yaml_of
from explorer.imports.trackers.run import Damaged, Run, Wanted

# What an experiment keeps beside its runs. A logged model has the same files as a run.
NO_RUNS = ("models", "traces", "datasets", "tags")
_STATES = {1: "running", 2: "scheduled", 3: "finished", 4: "failed", 5: "killed"}
_RUNS = """SELECT run_uuid, runs.name, experiments.name, status, runs.lifecycle_stage,
    experiments.lifecycle_stage FROM runs JOIN experiments USING (experiment_id)
    ORDER BY start_time, run_uuid"""
_METRICS = """SELECT run_uuid, key, step, value, is_nan FROM metrics
    ORDER BY run_uuid, key, step, timestamp"""


def is_run(files: Collection[str], folders: Collection[str]) -> bool:
    return "meta.yaml" in files and {"params", "metrics"} <= set(folders)


def read_run(folder: Path, run: Run) -> None:
    meta, experiment = yaml_of(folder / "meta.yaml"), folder.parent / "meta.yaml"
    run.state = "deleted" if meta["lifecycle_stage"] == "deleted" else _STATES[meta["status"]]
    run.settings = {"run_name": str(meta.get("run_name"))}
    if experiment.is_file():
        run.settings["experiment"] = str(yaml_of(experiment).get("name"))
    run.settings |= {
        f"tags.{name}": value for name, value in _texts(folder / "tags") if _is_own(name)
    }
    run.settings |= dict(_texts(folder / "params"))
    for name, text in _texts(folder / "metrics"):
        if not text.endswith("\n"):
            raise Damaged(f"the last line of metrics/{name} is cut short")
        # A line is a time, a value and a step. As in MLflow, the highest step is the last.
        rows = sorted(map(str.split, text.splitlines()), key=lambda row: int(row[2]))
        run.log(name, [row[2] for row in rows], [row[1] for row in rows])


def _is_own(tag: str) -> bool:
    return not tag.startswith("mlflow.")


def _texts(folder: Path) -> Iterator[tuple[str, str]]:
    """A name with slashes is stored as a path."""
    files = (
        entry for entry in sorted(folder.rglob("*")) if entry.is_file() and entry.name[0] != "."
    )
    return ((file.relative_to(folder).as_posix(), text_of(file)) for file in files)


def is_database(database: sqlite3.Connection) -> bool:
    names = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    return {"experiments", "runs", "params", "metrics"} <= names


def read_database(database: sqlite3.Connection, wanted: Wanted) -> list[Run]:
    runs = {}
    for key, name, experiment, status, *stages in database.execute(_RUNS):
        settings = {"run_name": name, "experiment": experiment}
        runs[key] = Run(wanted, key, settings, state="deleted" if "deleted" in stages else status)
    for key, name, value in database.execute("SELECT run_uuid, key, value FROM tags"):
        runs[key].settings |= {f"tags.{name}": value} if _is_own(name) else {}
    for key, name, value in database.execute("SELECT run_uuid, key, value FROM params"):
        runs[key].settings[name] = value
    for (key, name), group in itertools.groupby(database.execute(_METRICS), lambda row: row[:2]):
        rows = list(group)
        runs[key].log(name, [row[2] for row in rows], [_restored(*row[3:]) for row in rows])
    return list(runs.values())


def _restored(value: float, is_nan: bool) -> float:
    """MLflow stores NaN as zero with a flag, and an infinity as the largest float."""
    if is_nan:
        return math.nan
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value
