"""How many packs a sweep will take, and how long, found by timing a few steps on this machine."""

import itertools
import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from explorer.catalog import Architecture
from explorer.errors import PathFailed
from explorer.execution.resources import Resources
from explorer.machine import local_cpus, local_gpus
from explorer.planning.missing import MissingWork
from explorer.planning.pending import PackGroup
from explorer.planning.planner import Capacity, Planner
from explorer.space import Curve, Trial
from explorer.training.cost import estimate_cost, free_bytes, pack_budget
from explorer.training.process import one_thread
from explorer.training.recovery import train_with_recovery

# One pack is timed for each of this many architectures, the costliest first.
MOST_SAMPLES = 24
# On each device, a sample trains for about this many seconds, and for at least this many steps.
# A GPU needs enough steps to outweigh the recording of its graph.
_SAMPLES = {"cpu": (0.3, 2), "cuda": (2.0, 32)}
# A pack is timed with fewer trials, and then on shorter sequences, while a step is slower.
_SLOWEST_STEP_SECONDS = 0.5
_SHORTEST_LENGTH = 16


def estimate_sweep(work: MissingWork, resources: Resources) -> tuple[int, Capacity, float]:
    """Return the number of packs, the workers they are sized for, and the training time."""
    gpus = local_gpus()
    device = resources.choose_device(gpus)
    slots = resources.slots(device, {"CPU": local_cpus(), "GPU": gpus})
    workers = max(1, min(slots, resources.workers or slots))
    budget = pack_budget(device, resources.gpus_per_worker)
    capacity = Capacity(workers, device, budget, resources.kernels)
    packs = list(Planner(work).preview_packs(capacity))
    largest = max(cost.bytes(1, 1) for _, cost, _ in packs)
    free = free_bytes(device)
    if largest > free:
        logging.getLogger("explorer").warning(
            f"The largest trials need about {largest / 1e9:,.0f} GB each, and would fail here, "
            f"where {free / 1e9:,.0f} GB is free. Lower memory, hidden or batch_size."
        )
    seconds = np.array([cost.seconds(size) for _, cost, size in packs])
    by_architecture: dict[Architecture, list[int]] = defaultdict(list)
    for index, (group, _, _) in enumerate(packs):
        by_architecture[group.curve.architecture].append(index)
    costliest = sorted(by_architecture.values(), key=lambda indices: -seconds[indices].sum())
    slowness = np.full(len(packs), np.nan)
    with one_thread():
        for indices in costliest[:MOST_SAMPLES]:
            # The pack in the middle of an architecture's work stands for the others.
            elapsed = seconds[indices].cumsum()
            group, _, size = packs[indices[np.searchsorted(elapsed, elapsed[-1] / 2)]]
            with suppress(PathFailed):
                slowness[indices] = _slowness(group, size, work.space.files, capacity)
    timed = slowness[np.isfinite(slowness)]
    seconds *= np.nan_to_num(slowness, nan=statistics.median(timed) if len(timed) else 1.0)
    return len(packs), capacity, float(max(seconds.sum() / workers, seconds.max()))


def _slowness(group: PackGroup, size: int, files: Mapping[str, bytes], capacity: Capacity) -> float:
    """The measured time of some steps of a pack, over the cost model's. NaN if it cannot train."""
    curve, place = group.curve, (capacity.device, capacity.kernels)
    seeds = [trial.seed for trial in itertools.islice(group.trials(), size)]

    def modelled(curve: Curve, seeds: Sequence[int]) -> float:
        per_seed = len(seeds) // len(set(seeds))
        return estimate_cost(curve, files, None, per_seed).on(*place).seconds(len(seeds))

    def measured(curve: Curve) -> tuple[float, float]:
        """The seconds of the whole pack, and those of its set-up."""
        # These trials get a tiny lr, because the estimate is for a sweep in which nothing diverges.
        outcomes = train_with_recovery([Trial(curve, 1e-30, seed) for seed in seeds], files, *place)
        times = [
            (math.nan, math.nan)
            if isinstance(record, str)
            else (record.seconds, record.setup_seconds)
            for _, record in outcomes
        ]
        return tuple(np.sum(times, 0))

    whole = modelled(curve, seeds)
    while (step_seconds := modelled(curve, seeds) / curve.training.steps) > _SLOWEST_STEP_SECONDS:
        if len(seeds) > 1:
            seeds = seeds[: len(seeds) // 2]
        elif shorter := curve.shortened(_SHORTEST_LENGTH):
            curve = shorter
        else:
            break
    duration, fewest_steps = _SAMPLES[capacity.device]
    steps = min(int(np.clip(duration / step_seconds, fewest_steps, 200)), curve.training.steps)
    measured(_with_steps(curve, 1))  # loads or compiles the kernels
    sample = _with_steps(curve, steps)
    seconds, setup = measured(sample)
    return (seconds - setup) / modelled(sample, seeds) + setup / whole


def _with_steps(curve: Curve, steps: int) -> Curve:
    """A shorter training, of which evaluation takes about the same share."""
    training, held_out = curve.training, curve.task.eval_size
    share = min(steps / min(training.eval_every, training.steps), 1)
    held_out = min(
        math.ceil(held_out * share / training.batch_size) * training.batch_size, held_out
    )
    return replace(
        curve,
        task=curve.task.model_copy(update={"eval_size": held_out}),
        training=training.model_copy(update={"steps": steps, "warmup": 0}),
    )
