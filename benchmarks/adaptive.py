"""What refinement saves, how often a prediction lands in the basin, and what tuning gains.

python -m benchmarks.adaptive [refinement] [prediction] [scaling_up] [tuning]
"""

import sys
import tempfile

import polars as pl

import explorer
from explorer.space import load_space

QUICKSTART = load_space("quickstart", {"seeds": 3}).declared
COARSE = {"lr": {"min": 1e-6, "max": 10, "per_decade": 1}, "refine": {"min_lr": 1e-6, "max_lr": 10}}
ENDS = ["basin_low", "basin_high", "edge_lr"]
_LINEAR = ["linear_rnn", "block_diagonal", "complex_diagonal", "lru"]
BACK_TESTS = [
    QUICKSTART | COARSE,
    QUICKSTART
    | COARSE
    | {
        "task": "teacher_student",
        "memory": [2, 4, 8, 32],
        "architecture": [{"name": name, "hidden": 16} for name in _LINEAR],
        "optimizer": ["sgd", "adam", "lion"],
    },
    COARSE
    | {
        "task": {"name": "copy", "items": 2, "symbols": 4},
        "memory": [2, 4, 8, 32],
        "architecture": [
            {"name": "lru", "hidden": 16},
            {"name": "gru", "hidden": 16, "init": "chrono"},
            {"name": "lstm", "hidden": 16, "init": "chrono"},
        ],
        "optimizer": ["adam", {"name": "sgd", "clip": 1}],
    },
]
# The rule for the advice was chosen on those, and these were then run to check it.
FRESH_BACK_TESTS = [
    QUICKSTART
    | COARSE
    | {
        "task": {"name": "teacher_student", "correlation": 0.5},
        "memory": [3, 6, 12, 48],
        "architecture": [{"name": name, "hidden": 24} for name in _LINEAR],
        "optimizer": [{"name": "sgd", "momentum": 0.9}, "adamw", "rmsprop"],
    },
    COARSE
    | {
        "task": "adding",
        "memory": [4, 6, 8, 32],
        "architecture": [
            {"name": name, "hidden": 16, "init": "chrono"} for name in ("gru", "lstm")
        ],
        "optimizer": ["adam", "rmsprop"],
    },
]
_BLOCKS = {"convolution": 4, "feed_forward": 2, "residual": True, "block_norm": "rms"}
# Nine small settings, and one at four times their largest width and memory.
SCALING_UP = {
    "task": {"name": "selective_copy", "items": 3},
    "memory": [4, 8, 16, 64],
    "lr": {"min": 1e-4, "max": 1, "per_decade": 1},
    "refine": {"resolution": 0.25, "max_lr": 1},
    "architecture": [
        {"name": name, "hidden": [8, 16, 32, 128], **_BLOCKS}
        for name in ("attention", "gated_deltanet", "gla", "min_gru", "lru", "gru")
    ],
    "exclude": [
        {"memory": 64, "architecture_hidden": [8, 16, 32]},
        {"memory": [4, 8, 16], "architecture_hidden": 128},
    ],
    "optimizer": {"name": "adamw", "clip": 1},
    "seeds": 3,
    "training": {"steps": 400, "batch_size": 16, "warmup": 20},
}


def sweep(space: dict, store: str) -> explorer.SweepResult:
    return explorer.sweep(space, store=store, device="cpu", report=False, progress=False)


def refinement(store: str) -> None:
    dense = sweep(QUICKSTART | {"lr": COARSE["lr"] | {"per_decade": 20}}, store)
    for resolution in 0.1, 0.05:
        rules = COARSE["refine"] | {"resolution": resolution}
        refined = sweep(QUICKSTART | COARSE | {"refine": rules}, store)
        both = refined.sensitivity.join(dense.sensitivity, on="curve_id")
        agreed = total = 0
        for name in ENDS:
            ours, theirs = pl.col(name), pl.col(f"{name}_right")
            # An end that only one side has counts as a disagreement.
            ends = both.filter(ours.is_not_null() | theirs.is_not_null())
            agreed += ends.filter((ours / theirs).log10().abs() <= 0.1 + 1e-9).height
            total += ends.height
        print(
            f"refinement to {resolution}: {agreed} of {total} within 0.1 decades, with "
            f"{refined.planned:,} trials against {dense.planned:,}"
        )


def prediction(store: str) -> None:
    for spaces in BACK_TESTS, FRESH_BACK_TESTS:
        back_test(spaces, store)


def back_test(spaces: list[dict], store: str) -> None:
    """Fit on all memories but the longest, which is four times the next."""
    scored = []
    for space in spaces:
        curves, (*_, last, longest) = sweep(space, store).sensitivity, space["memory"]
        lrs = curves.filter(memory=last).select("landscape_id", reused="best_lr")
        own = ", ".join(f"'{key}'" for key in curves.filter(pl.col("memory") < longest)["curve_id"])
        advice = explorer.predict(store, longest, where=f"curve_id IN ({own})")
        measured = curves.filter("learned", memory=longest).join(lrs, on="landscape_id")
        measured = measured.join(advice.select("landscape_id", "lr"), on="landscape_id")
        inside = pl.col("lr", "reused").is_between("basin_low", "basin_high").fill_null(False)
        scored.append(measured.select(inside, declined=pl.col("lr").is_null()))
    rows = pl.concat(scored)
    print(
        f"prediction: of {rows.height} landscapes that still have a basin, {rows['lr'].sum()} hold "
        f"the predicted lr ({rows['declined'].sum()} had none, counted as misses), and "
        f"{rows['reused'].sum()} the last best lr"
    )


def scaling_up(store: str) -> None:
    curves, store = sweep(SCALING_UP, f"{store}/sizes").sensitivity, f"{store}/sizes"
    advice = explorer.predict(store, 64, at={"hidden": 128}, where="memory < 64")
    reused = curves.filter(memory=16, architecture_hidden=32).select(
        "architecture", reused="best_lr"
    )
    large = curves.filter(memory=64).select("architecture", "best_lr", "basin_low", "basin_high")
    rows = advice.select("architecture", "lr", "lr_lower", "lr_upper", "note")
    for row in rows.join(large, on="architecture").join(reused, on="architecture").rows(named=True):
        print("scaling up:", row)


def tuning(store: str) -> None:
    ranges = {
        "clip": {"min": 0.01, "max": 100},
        "momentum": {"min": 0, "max": 0.95},
        "noise_decay": {"min": 0, "max": 1},  # has no effect, since there is no noise
    }
    plain = {"name": "sgd", "clip": "none", "momentum": 0, "noise_decay": 0.55}
    space = QUICKSTART | {
        "memory": [8, 32],
        "lr": {"min": 1e-6, "max": 100, "per_decade": 3},
        "architecture": {"name": "complex_diagonal", "hidden": 16},
        "optimizer": ["sgd", plain],
        "seeds": 5,
        "tune": {"objective": "basin_width", "ranges": ranges},
    }
    shown = "memory", "optimizer_label", "^basin_width.*$", "optimizer_clip", "optimizer_momentum"
    for row in sweep(space, store).sensitivity.select(shown).rows():
        print("tuning:", *row)
    sql = "SELECT memory, setting, importance, objective_importance FROM importance"
    for row in explorer.query(store, sql).rows():
        print("importance:", *row)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (refinement, prediction, scaling_up, tuning)}
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or parts:
            parts[part](folder)
