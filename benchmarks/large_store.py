"""Reading a large store: each command in a process of its own, timed from start to exit.

python -m benchmarks.large_store [TRIALS ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from explorer.execution.rows import rows_of
from explorer.space import Trial, load_space
from explorer.store import Manifest, Store, stamped

TRIALS_PER_FILE, LRS, SEEDS, MEMORIES = 500, 20, 5, 10
FILTERED = "SELECT lr, seed, loss FROM trials WHERE architecture_init_scale = 3 AND memory = 8"


def write_store(folder: Path, trials: int) -> None:
    """Real settings and ids, with noisy basins for losses. No history is written."""
    source = {
        "task": "teacher_student",
        "memory": [2**power for power in range(1, MEMORIES + 1)],
        "lr": np.geomspace(1e-6, 1, LRS).tolist(),
        "architecture": {
            "name": "lru",
            "init_scale": list(range(1, trials // (LRS * SEEDS * MEMORIES * 2) + 1)),
        },
        "optimizer": ["sgd", "adam"],
        "seeds": SEEDS,
    }
    (folder / "space.yaml").write_text(yaml.safe_dump(source))
    space, store, rng = load_space(source), Store(folder / "store"), np.random.default_rng(0)
    store.write_manifest(manifest := Manifest.of(space))
    pack: list[Trial] = []
    for curve in space.curves():
        pack += [Trial(curve, lr, seed) for lr in space.lrs for seed in space.seeds]
        if len(pack) >= TRIALS_PER_FILE:
            place = pl.col("lr").log10() + 2 + pl.col("memory").log10() / 2
            noisy = place + pl.Series(rng.normal(0, 0.2, len(pack)))
            rows = rows_of(pack, "").tables["trials"].drop("error")
            rows = rows.with_columns(
                status=pl.when(noisy > 1.5).then(pl.lit("diverged")).otherwise(pl.lit("completed")),
                loss=pl.when(noisy <= 1.5).then((0.1 + 0.3 * noisy**2).clip(0, 1.2)),
                initial_loss=1.2,
                baseline_loss=1.0,
                target_loss=0.5,
                seconds=0.1,
            )
            store.append([stamped({"trials": rows}, manifest.sweep_id)])
            pack = []


def timed(folder: Path, *arguments: str) -> str:
    command, started = [sys.executable, "-m", "explorer", *arguments], time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({cpu_seconds:.2f} s of CPU), {usage.ru_maxrss / 1e3:,.0f} MB"


COMMANDS = {
    "A filtered `query`": ("query", "store", FILTERED),
    "The whole `sensitivity` table": ("query", "store", "SELECT * FROM sensitivity", "-oa.parquet"),
    "Planning a resume": ("sweep", "space.yaml", "--store=store", "--dry-run"),
    "`status`": ("status", "store"),
    "`compact`": ("compact", "store"),
    "The filtered `query`, after it": ("query", "store", FILTERED),
}

if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            # A command's peak memory starts from this process's, so write in another.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(write_store, Path(scratch), size).result()
            print(f"{size:,} trials in {size // TRIALS_PER_FILE:,} files")
            for name, arguments in COMMANDS.items():
                print(f"  {name}: {timed(Path(scratch), *arguments)}", flush=True)
