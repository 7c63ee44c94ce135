"""A Ray Tune trial's folder. Only JSON is read, because a pickle could run code."""

import json
import math
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from explorer.imports.names import is_lr, is_named
from explorer.imports.nested import flattened, json_values
from explorer.imports.trackers.plain import text_of
from explorer.imports.trackers.run import Logged, Run


def is_trial(folder: Path, files: Collection[str]) -> bool:
    if "params.json" in files:
        return len(files) == 1 or not {"result.json", "params.pkl", "error.txt"}.isdisjoint(files)
    return "result.json" in files and b"training_iteration" in (folder / "result.json").read_bytes()


def read_trial(folder: Path, run: Run) -> None:
    params, reports = (
        list(json_values(text_of(folder / name), name)) if (folder / name).is_file() else []
        for name in ("params.json", "result.json")
    )
    configs = [*params, *(report.pop("config") for report in reports if "config" in report)]
    run.settings = flattened({"config": configs[-1]} if configs else {})
    # A trial that crashed before it reported has no loss at all, not even a null.
    for name, value in flattened(reports[-1] if reports else {}, null="").items():
        if is_lr(name, run.wanted.lr):
            run.log(name, [None] * len(reports), [flattened(row).get(name) for row in reports])
        elif value or is_named(name, run.wanted.loss):
            # Tune writes NumPy's NaN as the text "null".
            run.metrics[name] = Logged(math.nan if value in ("", "null") else value, None)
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
