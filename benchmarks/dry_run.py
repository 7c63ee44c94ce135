"""The time that a sweep takes, over what `--dry-run` says, for every architecture.

python -m benchmarks.dry_run [NAME ...]

Each sweep has four lrs, and as many steps as the dry run of 300 says will take about 2 seconds.
"""

import sys
import tempfile

import explorer
from benchmarks.memory import print_table
from explorer.catalog import CATALOG
from explorer.training.process import dedicate_process

SECONDS, STEPS = 2, 300


def taken_over_estimate(space: dict) -> float:
    """Both are for a step, with an evaluation of 32 sequences after every 8."""
    space |= {"lr": [1e-9, 2e-9, 3e-9, 4e-9], "task": space["task"] | {"eval_size": 32}}
    with tempfile.TemporaryDirectory() as store:
        options = {"store": store, "executor": "local", "device": "cpu"}
        planned = space | {"training": {"steps": STEPS, "eval_every": 8}}
        estimate = explorer.dry_run(planned, **options).seconds / STEPS
        steps = 8 * max(round(SECONDS / estimate / 8), 1)
        run = space | {"training": {"steps": steps, "eval_every": 8}}
        explorer.sweep(run, report=False, progress=False, **options)
        return explorer.status(store)["seconds"].item() / steps / estimate


if __name__ == "__main__":
    dedicate_process()
    print_table(sys.argv[1:] or list(CATALOG["architecture"]), taken_over_estimate)
