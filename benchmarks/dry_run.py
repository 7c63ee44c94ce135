"""The time that a sweep takes, over what `--dry-run` says, for every architecture.

python -m benchmarks.dry_run [NAME ...]

Each sweep has four lrs, and as many steps as the dry run of 300 says will take about 2 seconds.
"""

import logging
import sys
import tempfile

import explorer
from benchmarks.memory import print_table
from explorer.catalog import LAYER_KINDS
from explorer.training.process import dedicate_process

SECONDS, STEPS = 2, 300
# The estimate is for trials that do not diverge. With its default gains, this model's gradient
# overflows at the first step of a long sequence.
STABLE = {"normalized_lstm": {"gamma_h": 0.1}}


def taken_over_estimate(space: dict) -> float:
    """An evaluation of 32 sequences follows every 8 steps."""
    space |= {"lr": [1e-9, 2e-9, 3e-9, 4e-9], "task": space["task"] | {"eval_size": 32}}
    space["architecture"] |= STABLE.get(space["architecture"]["name"], {})

    def lasting(steps: int) -> dict:
        return space | {"training": {"steps": steps, "eval_every": 8}}

    with tempfile.TemporaryDirectory() as store:
        options = {"store": store, "executor": "local", "device": "cpu"}
        step_seconds = explorer.dry_run(lasting(STEPS), **options).seconds / STEPS
        run = lasting(8 * max(round(SECONDS / step_seconds / 8), 1))
        estimate = explorer.dry_run(run, **options).seconds
        explorer.sweep(run, report=False, progress=False, **options)
        return explorer.status(store)["seconds"].item() / estimate


if __name__ == "__main__":
    dedicate_process()
    logging.getLogger("explorer").setLevel(logging.ERROR)  # what is learned does not matter here
    print_table(sys.argv[1:] or list(LAYER_KINDS), taken_over_estimate)
