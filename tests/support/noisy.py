"""Planted landscapes with seed noise, whose true basins and exponents are known."""

import math

import numpy as np

from tests.support.planted import plant, tables

MEMORIES = [2, 8, 32, 128]
LRS = {"min": 1e-6, "max": 10, "per_decade": 3}
# In decades: each end is at `start + exponent·log10(memory)`, plus the landscape's own offset.
LOW, HIGH, EDGE = (-4.3, -0.1), (-1.0, -0.6), (-0.2, -0.7)
TRUE_SLOPES = {
    "best_lr_exponent": (LOW[1] + HIGH[1]) / 2,
    "basin_high_exponent": HIGH[1],
    "edge_exponent": EDGE[1],
    "width_slope": HIGH[1] - LOW[1],
}


def true_width(memory):
    return HIGH[0] - LOW[0] + (HIGH[1] - LOW[1]) * np.log10(memory)


def noisy_tables(folder, count, seeds, noise=0.15, widening=0.0, memories=MEMORIES, **space):
    """`count` landscapes, told apart by their task's `states`, and each off the grid by chance.

    Half of a seed's noise is the same at every memory. Each optimizer has noise of its own, and
    adam's basin is `widening` decades wider.
    """
    rng = np.random.default_rng(0)
    offsets = rng.uniform(-0.5, 0.5, (count, 3)) / LRS["per_decade"]
    shape = count, 2, seeds, len(memories), 4
    errors = (rng.normal(size=shape) + rng.normal(size=(*shape[:3], 1, 4))) * noise / math.sqrt(2)

    def loss_of(trial):
        curve, x = trial.curve, math.log10(trial.lr)
        index, is_adam = curve.task.states - 1, curve.optimizer.name == "adam"
        error = errors[index, int(is_adam), trial.seed, memories.index(curve.memory)].tolist()
        low, high, edge = (
            start
            + exponent * math.log10(curve.memory)
            + offsets[index, end] * (end != 1)
            + error[end]
            for end, (start, exponent) in enumerate((LOW, HIGH, EDGE))
        )
        high += offsets[index, 0]
        low -= widening * is_adam
        if x > edge:
            return math.nan
        floor = 0.1 * math.exp(error[3])
        return min(floor + (0.5 - floor) * ((2 * x - low - high) / (high - low)) ** 2, 1.9)

    task = {"name": "teacher_student", "states": list(range(1, count + 1))}
    return tables(plant(folder, loss_of, task=task, memory=memories, lr=LRS, seeds=seeds, **space))


def calibration(rows, name, truth):
    """The share of intervals that hold the truth, and their length over what the errors need."""
    estimate, lower, upper = (rows[name + end].to_numpy() for end in ("", "_lower", "_upper"))
    needed = 2 * 1.96 * np.sqrt(np.mean((estimate - truth) ** 2))
    return np.mean((lower <= truth) & (truth <= upper)), np.mean(upper - lower) / needed
