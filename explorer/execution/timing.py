"""How many packs a sweep will take, and how long, found by timing a few steps on this machine."""

import itertools
import logging
import statistics
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from explorer.execution.resources import Resources, local_cpus, local_gpus
from explorer.planning.missing import MissingWork
from explorer.planning.pending import PackGroup
from explorer.planning.planner import Capacity, Planner
from explorer.space import Trial
from explorer.training.cost import estimate_cost, free_bytes, pack_budget
from explorer.training.process import one_thread
from explorer.training.recovery import train_with_recovery

SAMPLES = 3
# Each sampled pack trains for about this long. It is skipped if one step would take far longer.
SAMPLE_SECONDS = 0.3


def estimate_sweep(work: MissingWork, resources: Resources) -> tuple[int, Capacity, float]:
    """Return the number of packs, the workers they are sized for, and the training time."""
    gpus = local_gpus()
    device = resources.choose_device(gpus)
    slots = resources.slots(device, {"CPU": local_cpus(), "GPU": gpus})
    workers = max(1, min(slots, resources.workers or slots))
    budget = pack_budget(device, resources.gpus_per_worker)
    capacity = Capacity(workers, device, budget, resources.kernels)
    packs = list(Planner(work).preview_packs(capacity))
    largest = max(cost.on(device, resources.kernels).bytes(1, 1) for _, cost, _ in packs)
    free = free_bytes(device)
    if largest > free:
        logging.getLogger("explorer").warning(
            f"The largest trials need about {largest / 1e9:,.0f} GB each, and would fail here, "
            f"where {free / 1e9:,.0f} GB is free. Lower memory, hidden or batch_size."
        )
    seconds = np.array([cost.seconds(size) for _, cost, size in packs])
    # Time a few packs that are evenly spaced through the work, and extrapolate to the rest.
    points = np.searchsorted(seconds.cumsum(), (np.arange(SAMPLES) + 0.5) / SAMPLES * seconds.sum())
    with one_thread():
        ratios = {
            i: _slowness(packs[i][0], packs[i][2], work.space.files, device, resources.kernels)
            for i in set(points)
        }
    modelled = max(seconds.sum() / workers, seconds.max())
    return len(packs), capacity, float(modelled * statistics.mean(ratios[i] for i in points))


def _slowness(
    group: PackGroup, size: int, files: Mapping[str, bytes], device: str, kernels: str
) -> float:
    """The measured time of some steps of a pack, over the cost model's time for them."""
    curve = group.curve
    step_seconds = estimate_cost(curve, files).seconds(size) / curve.training.steps
    if device == "cpu" and step_seconds > 5 * SAMPLE_SECONDS:
        return 1.0
    # These trials get a tiny lr, because the estimate is for a sweep in which nothing diverges.
    seeds = [trial.seed for trial in itertools.islice(group.trials(), size)]

    def timed(steps: int) -> tuple[float, float]:
        training = curve.training.model_copy(update={"steps": steps, "warmup": 0})
        short = replace(curve, training=training)
        outcomes = train_with_recovery(
            [Trial(short, 1e-30, seed) for seed in seeds], files, device, kernels
        )
        measured = sum(record.seconds for _, record in outcomes if not isinstance(record, str))
        return measured, estimate_cost(short, files).seconds(size)

    timed(1)  # loads or compiles the kernels
    steps = int(np.clip(SAMPLE_SECONDS / step_seconds, 64 if device == "cuda" else 1, 200))
    measured, modelled = timed(steps)
    return measured / modelled or 1.0
