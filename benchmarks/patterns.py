"""Published patterns of the newer mixers, each beside its control, at a small size.

python -m benchmarks.patterns [parity] [s3] [qk_norm]

The seeds are 4 to 8. The seeds 0 and 1 were tried beforehand, and showed only that 1,500 steps
are too few for Mamba-3. QK-norm's lrs were extended from 1 to 100, in search of the edge.
"""

import sys
import tempfile
from typing import Any

import polars as pl

import explorer

SEEDS = [4, 5, 6, 7, 8]


def swept(space: dict[str, Any], sql: str) -> None:
    with tempfile.TemporaryDirectory() as store, pl.Config(tbl_rows=-1, fmt_str_lengths=80):
        space = {"optimizer": "adamw", "seeds": SEEDS} | space
        explorer.sweep(space, store=store, executor="local", report=False, progress=False)
        print(explorer.query(store, sql))


def tracking(task: str, architecture: dict[str, Any]) -> None:
    """The accuracy of one layer at the last of 16 steps, and of 64, after training on 16."""
    swept(
        {
            "task": {"name": task, "test_factor": [1, 4], "eval_size": 512},
            "memory": 16,
            "lr": [0.01, 0.03],
            "architecture": architecture | {"hidden": 32, "layers": 1},
            "training": {"steps": 3000, "batch_size": 32, "eval_every": 3000},
        },
        "SELECT method_label, task_test_factor, lr, median(accuracy) AS median, "
        "max(accuracy) AS best FROM trials GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
    )


def parity() -> None:
    tracking("parity", {"name": "mamba3", "heads": 2, "rotation": [True, False]})


def s3() -> None:
    tracking("permutations", {"name": "delta_product", "heads": 4, "reflections": [1, 2]})


def qk_norm() -> None:
    swept(
        {
            "task": "selective_copy",
            "memory": 16,
            "lr": {"min": 1e-3, "max": 100, "per_decade": 3},
            "architecture": {"name": "attention", "heads": 2, "qk_norm": [False, True]},
            "training": {"steps": 500},
        },
        "SELECT method_label, best_loss, basin_width, edge_lr, edge_lr_lower, edge_lr_upper, "
        "sensitivity FROM sensitivity",
    )


if __name__ == "__main__":
    for part in (parity, s3, qk_norm):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
