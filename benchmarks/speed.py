"""Trials per second, for Explorer and for one-at-a-time torch.

python -m benchmarks.speed                   # on Ray Tune, every core
python -m benchmarks.speed --training-only   # one core, no Ray
python -m benchmarks.speed --device cuda     # one GPU, no Ray
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy reads it on import

import argparse
import logging
import math
import statistics
from collections.abc import Callable
from contextlib import nullcontext

import torch

from benchmarks import training_only
from benchmarks.training_only import Rate
from benchmarks.workload import LRS, Workload
from explorer.training.process import dedicate_process

# Hidden, batch and memory.
SIZES = {"cpu": [(16, 16, 64), (32, 32, 128)], "cuda": [(16, 16, 64), (32, 32, 128), (64, 64, 256)]}
GPU_TRIALS = 1024
HEADER = """\
| Hidden/batch/memory | Model | Ours, trials/{unit} | Peer, trials/{unit} | Ratio | Share of limit \
| Peak MB, ours / peer | Seconds, ours / peer | Median loss, ours / peer |
|---|---|--:|--:|--:|--:|--:|--:|--:|"""


def measure(workload: Workload, device: str, seconds: float, cores: int) -> tuple[Rate, Rate]:
    """With no `cores`, train in this process. With some, do so briefly to size runs on Ray."""
    fft = training_only.faster_lru_is_fft(workload, device)
    alone = 1.0 if cores else seconds
    trials = GPU_TRIALS if device == "cuda" else 2 * len(LRS)
    ours = training_only.time_ours(workload, device, alone, trials if not cores else len(LRS))
    peer = training_only.time_peer(workload, device, alone, fft)
    if not cores:
        return ours, peer
    from benchmarks import on_ray

    def lasting(run: Callable[[int], Rate], per_second: float) -> Rate:
        while (rate := run(math.ceil(1.25 * seconds * per_second))).seconds < seconds:
            per_second = rate.per_second
        return rate

    return (
        lasting(lambda count: on_ray.time_ours(workload, count), cores * ours.per_second),
        lasting(lambda count: on_ray.time_peer(workload, count, fft), cores * peer.per_second),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=list(SIZES), default="cpu")
    parser.add_argument("--training-only", action="store_true")
    parser.add_argument("--seconds", type=float, default=20, help="for each side of each row")
    parser.add_argument("--models", nargs="+", default=["rnn", "gru", "lstm", "lru"])
    parser.add_argument("--hourly", action="store_true", help="count trials an hour, not a second")
    options = parser.parse_args()
    dedicate_process()
    logging.getLogger("explorer").setLevel(logging.ERROR)  # what is learned does not matter here
    cores, ray = 0, nullcontext()
    if options.device == "cpu" and not options.training_only:
        from explorer.execution.ray_tune.connection import connected
        from explorer.machine import local_cpus

        cores, ray = local_cpus(), connected(None)
    limit = training_only.peak_flops(options.device) * max(cores, 1)
    name = torch.cuda.get_device_name() if options.device == "cuda" else f"{cores or 1} core(s)"
    print(f"{name}, torch {torch.__version__}, limit {limit / 1e9:,.0f} GFLOP/s\n")
    print(HEADER.format(unit="hour" if options.hourly else "s"))
    unit, digits = (3600, 0) if options.hourly else (1, 2)
    with ray:
        for size in SIZES[options.device]:
            ratios = []
            for model in options.models:
                workload = Workload(model, *size)
                ours, peer = measure(workload, options.device, options.seconds, cores)
                ratios.append(ours.per_second / peer.per_second)
                print(
                    f"| {workload.size} | `{model}` | {ours.per_second * unit:,.{digits}f} "
                    f"| {peer.per_second * unit:,.{digits}f} "
                    f"| {ratios[-1]:.1f}× | {ours.per_second * workload.flops / limit:.0%} "
                    f"| {ours.peak_bytes / 1e6:.0f} / {peer.peak_bytes / 1e6:.0f} "
                    f"| {ours.seconds:.0f} / {peer.seconds:.0f} "
                    f"| {ours.median_loss:.3f} / {peer.median_loss:.3f} |",
                    flush=True,
                )
            mean = statistics.geometric_mean(ratios)
            print(f"| {workload.size} | Geometric mean | | | **{mean:.1f}×** | | | | |", flush=True)


if __name__ == "__main__":
    main()
