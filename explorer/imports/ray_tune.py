"""Reads a Ray Tune experiment's folder. Only JSON is read, because a pickle could run code."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from explorer.errors import InputError
from explorer.imports.nested import from_records, json_values
from explorer.imports.table import Table

_ITERATION = "training_iteration"


def read_tune(folder: Path, keep_short: bool) -> Table:
    files = [*folder.rglob("result.json"), *folder.rglob("params.json")]
    trials = sorted({file.parent for file in files})
    if not trials:
        raise InputError(
            f"{folder} is not a Ray Tune experiment: no folder in it has a result.json. Give "
            "the experiment's folder, or one file."
        )
    states = dict(pair for parent in {it.parent for it in trials} for pair in _states(parent))
    runs = [(it.name, _last_report(it, states.get(it))) for it in trials]
    # Tune marks a trial that its scheduler stopped as TERMINATED, just like a finished trial.
    longest = max(run.get(_ITERATION, 0) for _, run in runs)
    short = [
        run
        for _, run in runs
        if run.get(_ITERATION, longest) < longest
        and run.get("state", "TERMINATED") == "TERMINATED"
        and all(math.isfinite(value) for value in run.values() if isinstance(value, float))
    ]
    for run in [] if keep_short else short:
        run["state"] = "pruned"
    table = from_records(str(folder), "trial", runs)
    if short and not keep_short:
        table.notes.append(
            f"Trials that ended before iteration {longest} are treated as pruned. To keep them, "
            f"give --step {_ITERATION}."
        )
    return table


def _last_report(trial: Path, state: str | None) -> dict[str, Any]:
    run: dict[str, Any] = {}
    try:
        for name in ("params.json", "result.json"):
            text = (trial / name).read_text("utf-8") if (trial / name).is_file() else ""
            for report in json_values(text, name):
                known = {"config": run.get("config")}
                run = {"config": report} if name == "params.json" else known | report
    except InputError:
        state = "crashed"  # the file ends in the middle of a line
    # A trial that Tune restored keeps its error.txt, so the state that Tune recorded is preferred.
    state = state or ("crashed" if (trial / "error.txt").exists() else None)
    return run | ({"state": state} if state else {})


def _states(experiment: Path) -> Iterator[tuple[Path, str]]:
    for file in sorted(experiment.glob("experiment_state-*.json"))[-1:]:
        with suppress(ValueError, KeyError, TypeError):  # the layout is Tune's own, and varies
            for text, _ in json.loads(file.read_bytes())["trial_data"]:
                trial = json.loads(text)
                yield experiment / trial["relative_logdir"], trial["status"]
