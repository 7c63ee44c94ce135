"""The Trainer's `trainer_state.json`. Its arguments are only in a pickle, which is not opened."""

import json
import math
from pathlib import Path

from explorer.imports.nested import flattened
from explorer.imports.trackers.plain import text_of
from explorer.imports.trackers.run import Run


def read_state(file: Path, run: Run) -> None:
    state = json.loads(text_of(file))
    history = state.pop("log_history")
    for entry in history:
        # The Trainer leaves NaN out of its running mean, and so logs a loss of exactly zero.
        if entry.get("loss") == 0 and not math.isfinite(entry.get("grad_norm") or 0):
            entry["loss"] = math.nan
    run.log_rows([(entry.get("step"), entry) for entry in history])
    if "train_loss" in run.metrics and str(getattr(run.metrics.get("loss"), "value", 0)) == "nan":
        run.metrics["train_loss"] = run.metrics["loss"]
    control = flattened(state.pop("stateful_callbacks", None) or {})
    has_ended = (
        state["global_step"] >= state["max_steps"]
        or "train_runtime" in run.metrics
        or control.get("TrainerControl.args.should_training_stop") == "True"
    )
    run.state = None if has_ended or run.wanted.keep_short else "unfinished"
    # A hyperparameter search records what it chose, which includes the exact lr.
    run.settings = flattened(state | (state.pop("trial_params", None) or {}))
    run.settings.pop("epoch", None)
