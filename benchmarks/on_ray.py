"""Both sides on Ray Tune with every core, from the first trial's start to the last row stored."""

import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from ray import tune

import explorer
from benchmarks import peer
from benchmarks.training_only import Rate
from benchmarks.workload import LRS, Workload
from explorer.execution.ray_tune.pool import quiet_tune
from explorer.machine import local_cpus
from explorer.training.process import dedicate_process


@contextmanager
def watching_workers() -> Iterator[dict[int, int]]:
    """Collect each training process's peak resident bytes, which Linux keeps, once a second."""
    peaks: dict[int, int] = {}
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(1):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, TypeError):
                    if ".train" in " ".join(child.cmdline()) or child.pid in peaks:
                        status = Path(f"/proc/{child.pid}/status").read_text()
                        peaks[child.pid] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        finished.set()
        thread.join()


def timed_sweep(space: dict | str, **options: object) -> tuple[Rate, pl.DataFrame]:
    """Run a sweep into a new store; return its rate and its trials."""
    with tempfile.TemporaryDirectory() as store, watching_workers() as peaks:
        explorer.sweep(space, store=store, device="cpu", report=False, progress=False, **options)
        trials = explorer.query(store, "SELECT * FROM trials")
        last = max(file.stat().st_mtime for file in Path(store, "trials").iterdir())
    # Rows of one pack share their time of writing, and their seconds add up to the pack's.
    packs = trials.group_by("written_at").agg(pl.col("seconds").sum())
    first = (packs["written_at"].dt.epoch() / 1e6 - packs["seconds"]).min()
    return Rate(trials.height, last - first, max(peaks.values()), trials["loss"].median()), trials


def time_ours(workload: Workload, trials: int) -> Rate:
    rate, rows = timed_sweep(workload.space(-(-trials // len(LRS))))
    if set(rows["status"]) != {"completed"}:
        raise SystemExit("A trial did not complete, so the work is not the same.")
    return rate


def _peer_trial(config: dict, workload: Workload, fft: bool, gate: str) -> None:
    # Tune kills an actor that is still starting when a running one frees up, and can end with one.
    # Holding the first trials, untimed, until every core has a warm actor prevents that.
    if not Path(gate, str(os.getpid())).exists():
        dedicate_process()
        peer.train(workload, LRS[0], 0, "cpu", fft)
        Path(gate, str(os.getpid())).touch()
        while len(list(Path(gate).iterdir())) < local_cpus():
            time.sleep(0.01)
    started = time.time()
    seed, index = divmod(config["number"], len(LRS))
    loss = peer.train(workload, LRS[13 * index % len(LRS)], seed, "cpu", fft)
    tune.report({"loss": loss, "started": started, "ended": time.time()})


def time_peer(workload: Workload, trials: int, fft: bool) -> Rate:
    trials += -trials % local_cpus()  # so that no core waits through the last one
    with (
        quiet_tune(),
        tempfile.TemporaryDirectory() as storage,
        tempfile.TemporaryDirectory() as gate,
        watching_workers() as peaks,
    ):
        results = tune.Tuner(
            tune.with_parameters(_peer_trial, workload=workload, fft=fft, gate=gate),
            param_space={"number": tune.grid_search(list(range(trials)))},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=local_cpus()),
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        ).fit()
        rows = pl.DataFrame(
            [
                {name: r.metrics[name] for name in ("loss", "started", "ended", "pid")}
                for r in results
            ]
        )
    shares = rows["pid"].value_counts()["count"]
    if len(shares) != local_cpus() or shares.min() + 1 < 0.8 * shares.max():
        raise SystemExit(f"The peer did not keep every core busy: {shares.to_list()} trials each.")
    seconds = rows["ended"].max() - rows["started"].min()
    return Rate(trials, seconds, max(peaks.values()), float(np.median(rows["loss"])))
