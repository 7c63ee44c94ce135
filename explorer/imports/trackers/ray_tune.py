"""A Ray Tune trial's folder. Only JSON is read, because a pickle could run code."""

import json
import math
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from explorer.imports.nested import flattened, json_values
from explorer.imports.trackers.plain import text_of
from explorer.imports.trackers.run import Logged, Run
from explorer.text.words import normalized


def is_trial(folder: Path, files: Collection[str]) -> bool:
    if "params.json" in files:
        return len(files) == 1 or not {"result.json", "params.pkl", "error.txt"}.isdisjoint(files)
    return "result.json" in files and b"training_iteration" in (folder / "result.json").read_bytes()


def read_trial(folder: Path, run: Run) -> None:
    last: dict[str, Any] = {}
    for name in ("params.json", "result.json"):
        text = text_of(folder / name) if (folder / name).is_file() else ""
        for report in json_values(text, name):
            known = {"config": last.get("config")}
            last = {"config": report} if name == "params.json" else known | report
    run.settings = flattened({"config": last.pop("config", None)})
    # Tune writes NaN as null. A trial that crashed before it reported has no such key at all.
    asked = normalized(run.wanted.loss or "")
    values = flattened(last, null=str(math.nan))
    present = flattened(last)
    run.metrics = {
        name: Logged(value, None)
        for name, value in values.items()
        if name in present or normalized(name) == asked
    }
    run.state = "crashed" if (folder / "error.txt").exists() else None


def recorded_states(experiment: Path, files: Collection[str]) -> dict[str, str]:
    """Each trial's state, by its folder. Unlike error.txt, it knows of a trial that recovered."""
    states = {}
    for name in sorted(file for file in files if file.startswith("experiment_state-"))[-1:]:
        with suppress(ValueError, KeyError, TypeError):  # the layout is Tune's own, and varies
            for text, _ in json.loads((experiment / name).read_bytes())["trial_data"]:
                trial = json.loads(text)
                states[trial["relative_logdir"]] = trial["status"]
    return states
