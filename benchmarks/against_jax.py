"""The time of one step of one trial, in Explorer and in JAX with Optax, on the same core.

pip install -e '.[benchmark]' && python -m benchmarks.against_jax

Both sides train the same model from the same weights on the same batches, and their losses must
agree. Only the training steps are timed. The sides take turns, so that a busy machine slows both
alike, and a time is the least CPU time of several runs.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import jax
import numpy as np
import psutil
import torch
from threadpoolctl import threadpool_limits

from benchmarks.jax_forms import Form, forms
from benchmarks.jax_models import LAYERS
from benchmarks.jax_training import compile_peer
from benchmarks.training_only import peak_flops
from benchmarks.workload import LRS, STEPS, Workload
from explorer.kernels import Kernels
from explorer.planning.missing import missing_work
from explorer.planning.planner import Capacity, Planner
from explorer.space import Curve, Trial, load_space
from explorer.store import Manifest, Store
from explorer.tasks import build_task
from explorer.training.cost import CPU_PACK_BYTES
from explorer.training.feed import BLOCK
from explorer.training.pack import Pack
from explorer.training.process import dedicate_process

HEADER = (
    "| Hidden/batch/length | Model | Explorer, ms | Pack | JAX, ms | Pack | JAX's form | Ratio "
    "| Share of the limit | JAX with no recurrence, ms |\n|---|---|--:|--:|--:|--:|---|--:|--:|--:|"
)
Run = Callable[[], np.ndarray]
RUN_SECONDS = 0.1
# Rounding errors grow as training goes on, so only the first steps are compared.
COMPARED_STEPS, TOLERANCE = 8, 1e-3


def lrs_of(pack: int) -> list[float]:
    """The largest lr comes first, as it shows a wrong gradient soonest. 13 is coprime to 32."""
    return [LRS[(-1 - 13 * index) % len(LRS)] for index in range(pack)]


def curve_of(workload: Workload, steps: int) -> Curve:
    space = workload.space(1, steps)
    space["task"]["eval_size"], space["training"]["eval_every"] = 1, steps
    return next(load_space(space).curves())


def plan(workload: Workload) -> tuple[int, int]:
    """The planner's pack size in a long sweep, and the steps that take it about `RUN_SECONDS`."""
    space = load_space(workload.space(100))
    with tempfile.TemporaryDirectory() as empty:
        planner = Planner(missing_work(space, Manifest.of(space), Store(empty)))
    capacity = Capacity(1, "cpu", CPU_PACK_BYTES)
    pack = planner.next_pack(capacity)
    steps = STEPS * RUN_SECONDS / planner.seconds_of(pack, capacity)
    return len(pack), int(np.clip(steps, COMPARED_STEPS, STEPS))


def ours_of(curve: Curve, lrs: list[float]) -> Callable[[], Run]:
    """Return a call that builds a pack, and returns the call that trains it."""

    def prepare() -> Run:
        kernels = Kernels(cpu := torch.device("cpu"))
        pack = Pack([Trial(curve, lr, 0) for lr in lrs], {}, kernels, cpu)
        blocks = range(-(-curve.training.steps // BLOCK))
        batches = [batch for index in blocks for batch in pack.feed.block(index)]
        return lambda: torch.stack([pack.step(batch)[:, 0] for batch in batches]).numpy()

    return prepare


def timed(sides: list[Callable[[], Run]], seconds: float) -> list[tuple[float, np.ndarray]]:
    """Return each side's least milliseconds for a step of a trial, and its (step, trial) losses."""
    rounds: list[list[float]] = []
    while len(rounds) < 2 or np.sum(rounds) < seconds * len(sides):
        times, losses = [], []
        for train in (prepare() for prepare in sides):
            started = time.process_time()
            losses.append(train())
            times.append(time.process_time() - started)
        rounds.append(times)
    results = zip(np.min(rounds, 0), losses, strict=True)
    return [(1e3 * least / found.size, found) for least, found in results]


def disagreement(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest relative difference between the losses of the trials that both sides ran."""
    both = np.s_[:COMPARED_STEPS, : min(ours.shape[1], theirs.shape[1])]
    return np.abs(theirs[both] / ours[both] - 1).max()


def measure(workload: Workload, seconds: float) -> tuple[float, int, dict[Form, float]]:
    """Return our time, our pack size, and the time of each of JAX's forms."""
    pack, steps = plan(workload)
    curve, name = curve_of(workload, steps), f"{workload.architecture} at {workload.size}"
    peers = {form: compile_peer(curve, lrs_of(form.pack), form) for form in forms(workload)}
    sides = [ours_of(curve, lrs_of(pack)), *(lambda run=run: run for run in peers.values())]
    (ours, losses), *others = timed(sides, seconds)
    losses, theirs = losses / build_task(curve.task, curve.memory, 0, {}).loss_unit, {}
    if not np.isfinite(losses).all():
        raise SystemExit(f"{name}: a trial diverged, so the work may not be the same.")
    for form, (milliseconds, found) in zip(peers, others, strict=True):
        theirs[form] = milliseconds
        if not (gap := disagreement(losses, found)) < TOLERANCE or not np.isfinite(found).all():
            raise SystemExit(
                f"{name}: the losses of Explorer and of JAX ({form}) differ by {gap:.1e} or are "
                "not finite. Make benchmarks/jax_models.py compute the same model."
            )
    return ours, pack, theirs


def print_row(workload: Workload, seconds: float, limit: float) -> float:
    """Measure one model at one size, and return the ratio."""
    ours, pack, theirs = measure(workload, seconds)
    peer, fastest = (
        min(filter(lambda form: form.is_peer, theirs), key=theirs.get),
        min(theirs.values()),
    )
    other = f"{fastest:.3g}" if fastest < theirs[peer] else ""
    # The count of operations is the recurrence's, and S4D runs as a convolution.
    share = 1e3 * workload.step_flops / ours / limit
    shown = "" if workload.architecture == "s4d" else f"{share:.0%}"
    print(
        f"| {workload.size} | `{workload.architecture}` | {ours:.3g} | {pack} | {theirs[peer]:.3g} "
        f"| {peer.pack} | {peer} | {theirs[peer] / ours:.2f}× "
        f"| {shown} | {other} |",
        flush=True,
    )
    return theirs[peer] / ours


def size(text: str) -> tuple[int, int, int]:
    hidden, batch, length = map(int, text.split("/"))
    if length % 64:
        raise argparse.ArgumentTypeError("JAX's chunks need a length that is a multiple of 64.")
    return hidden, batch, length


def pin_to_one_core() -> None:
    """Pin the threads that exist. JAX's start later, and inherit the core."""
    core = max(os.sched_getaffinity(0))
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {core})
    threadpool_limits(1)
    dedicate_process()
    torch.set_flush_denormal(True)  # as the training loop does, and JAX too


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--models", nargs="+", choices=LAYERS, default=LAYERS, metavar="MODEL")
    sizes = [(16, 16, 64), (32, 32, 128)]
    parser.add_argument("--sizes", nargs="+", type=size, default=sizes, help="as 16/16/64")
    parser.add_argument("--task", choices=["adding", "teacher_student"], default="adding")
    parser.add_argument("--seconds", type=float, default=1.5, help="for Explorer and for each form")
    options = parser.parse_args()
    if not hasattr(os, "sched_setaffinity"):
        parser.error("Only on Linux can both sides be pinned to one core.")
    pin_to_one_core()
    jax.config.update("jax_platforms", "cpu")
    limit = peak_flops("cpu", time.process_time)
    print(
        f"`{options.task}` on one core, torch {torch.__version__}, JAX {jax.__version__}, limit "
        f"{limit / 1e9:.0f} GFLOP/s. Neither side's time has data generation or evaluation."
        f"\n\n{HEADER}"
    )
    recurrent = [name for name in options.models if name != "attention"]
    for shape in options.sizes:
        workloads = {name: Workload(name, *shape, options.task) for name in options.models}
        if ratios := [print_row(workloads[name], options.seconds, limit) for name in recurrent]:
            label, mean = workloads[recurrent[0]].size, statistics.geometric_mean(ratios)
            print(f"| {label} | Geometric mean of {len(ratios)} | | | | | | **{mean:.2f}×** | | |")
        if "attention" in workloads:
            print_row(workloads["attention"], options.seconds, limit)


if __name__ == "__main__":
    main()
