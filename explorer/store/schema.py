"""The columns on disk. After a release, any change to them is a new format with a migration."""

import polars as pl

FORMAT = 3

_TIME = pl.Datetime("us", "UTC")

TRIALS = pl.Schema(
    {
        "trial_id": pl.String(),
        "curve_id": pl.String(),
        "landscape_id": pl.String(),
        "task": pl.String(),
        "architecture": pl.String(),
        "optimizer": pl.String(),
        "memory": pl.Float64(),
        "lr": pl.Float64(),
        "seed": pl.Int64(),
        "status": pl.String(),
        "loss": pl.Float64(),
        "accuracy": pl.Float64(),
        "train_loss": pl.Float64(),
        "initial_loss": pl.Float64(),
        "baseline_loss": pl.Float64(),
        "target_loss": pl.Float64(),
        "steps_to_target": pl.Int64(),
        "diverged_step": pl.Int64(),
        "error": pl.String(),
        "options": pl.String(),  # JSON: the curve's keys, `auto` included
        "resolved": pl.String(),  # JSON: the value that each `auto` took
        "parameters": pl.Int64(),
        "seconds": pl.Float64(),
        "device": pl.String(),
        "kernels": pl.String(),
        "node": pl.String(),
        "versions": pl.String(),  # JSON
        "role": pl.String(),  # grid, refine, seeds, tune, confirm or import
        "round": pl.Int64(),
        "study_id": pl.String(),  # shared by a tuned curve and its rounds
        "setting": pl.String(),  # JSON: an import's --best-over columns
        "sweep_id": pl.String(),
        "written_at": _TIME,
        "format": pl.Int32(),
        "state_size": pl.Int64(),
        "further_metrics": pl.String(),  # JSON: the last value of each further metric of a script
        "files_read": pl.String(),  # JSON: by the version of each code of a user's
    }
)

HISTORY = pl.Schema(
    {
        "trial_id": pl.String(),
        "step": pl.Int64(),
        "train_loss": pl.Float32(),
        "grad_norm": pl.Float32(),
        "loss": pl.Float32(),
        "accuracy": pl.Float32(),
        "written_at": _TIME,
        "format": pl.Int32(),
        "further_metrics": pl.String(),  # JSON
    }
)

PROBES = pl.Schema(
    {
        "trial_id": pl.String(),
        "probe": pl.String(),
        "revision": pl.Int32(),
        "step": pl.Int64(),
        "quantity": pl.String(),
        "part": pl.String(),  # the tensor or layer that was measured
        "position": pl.Int64(),  # a lag, a depth or an order
        "value": pl.Float64(),
        "written_at": _TIME,
        "format": pl.Int32(),
    }
)

LOGS = pl.Schema(
    {"trial_id": pl.String(), "text": pl.String(), "written_at": _TIME, "format": pl.Int32()}
)

SCHEMAS = {"trials": TRIALS, "history": HISTORY, "probes": PROBES, "logs": LOGS}
