"""How busy workers stay, how costs grow, what compiling takes, and whether speed moves a basin.

python -m benchmarks.limits [busy] [growth] [compiling] [basins]
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace

import polars as pl

import explorer
from benchmarks.on_ray import timed_sweep
from benchmarks.workload import Workload
from explorer.machine import local_cpus

BASE = Workload("lstm", 16, 16, 64)
FIRST_PACKS = """
import time
from explorer.space import Trial, load_space
from explorer.training import train_pack

space = load_space("quickstart", ["memory=2", "training.steps=1"])
started = time.perf_counter()
for curve in space.curves():
    train_pack([Trial(curve, 1e-3, 0)])
print(time.perf_counter() - started)
"""


def busy() -> None:
    """A mixed sweep of about two minutes, timed from the call to its return."""
    space = BASE.space(1) | {
        "memory": [32, 128, 512],
        "architecture": [{"name": name, "hidden": 32} for name in ("rnn", "gru", "lstm", "lru")],
    }
    with tempfile.TemporaryDirectory() as empty:
        space["seeds"] = round(150 / explorer.dry_run(space, store=empty, device="cpu").seconds)
        estimate = explorer.dry_run(space, store=empty, device="cpu").seconds
    started = time.perf_counter()
    rate, trials = timed_sweep(space)
    whole, training = time.perf_counter() - started, trials["seconds"].sum() / local_cpus()
    print(
        f"busy: {trials.height:,} trials. Workers trained for {training / rate.seconds:.1%} of the "
        f"{rate.seconds:.0f} s from the first pack to the last row, and {training / whole:.1%} of "
        f"the {whole:.0f} s with Ray's start and stop. Largest worker {rate.peak_bytes / 1e6:.0f} "
        f"MB. The dry run said {estimate:.0f} s."
    )


def growth() -> None:
    for name, space in (
        ("base", BASE.space(12)),
        ("10× the length", replace(BASE, memory=10 * BASE.memory).space(12)),
        ("10× the trials", BASE.space(120)),
    ):
        rate, _ = timed_sweep(space)
        print(
            f"growth, {name}: {rate.trials:,} trials in {rate.seconds:.1f} s, "
            f"largest worker {rate.peak_bytes / 1e6:.0f} MB"
        )


def compiling() -> None:
    """One process for each core starts at once on an empty cache, and then one more."""
    with tempfile.TemporaryDirectory() as cache:
        for name, count in (("empty cache", local_cpus()), ("filled cache", 1)):
            command, environment = (
                [sys.executable, "-c", FIRST_PACKS],
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            running = [
                subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
                for _ in range(count)
            ]
            print(f"compiling, {name}: {max(float(p.communicate()[0]) for p in running):.1f} s")


def basins() -> None:
    """The quickstart, on the compiled kernels and on the reference."""
    ends = ["basin_low", "basin_high", "edge_lr"]
    tables = []
    for kernels in ("auto", "reference"):
        with tempfile.TemporaryDirectory() as store:
            options = {"device": "cpu", "kernels": kernels, "report": False, "progress": False}
            tables.append(
                explorer.sweep(
                    "quickstart", overrides="seeds=3", store=store, **options
                ).sensitivity
            )
    both = tables[0].join(tables[1], on="curve_id", suffix="_reference")
    for name in ends:
        differing = both.filter(pl.col(name).ne_missing(pl.col(f"{name}_reference")))
        print(
            f"basins, {name}: the same on {both.height - differing.height} of {both.height} curves"
        )
        for row in differing.select(
            "architecture", "optimizer", "memory", name, f"{name}_reference"
        ).rows():
            print("   ", *row)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (busy, growth, compiling, basins)}
    for part in sys.argv[1:] or parts:
        parts[part]()
