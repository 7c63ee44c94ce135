"""Many planted reports at once, whose landscapes move with memory only if asked to.

Each seed moves both ends of the basin and the edge by normal jitter. All truths are those of the
landscape without jitter.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from explorer.analysis.methods.claims import holm
from explorer.space import Trial
from explorer.store import Manifest, Store, stamped
from tests.support.building import space_of
from tests.support.planted import planted_rows, tables

MEMORIES = [2, 8, 32, 128]
METHODS = {"architecture": ["rnn", "gru", "lru"], "optimizer": ["sgd", "adam"]}
# In decades of lr, at the middle memory: the basin's two ends, and the edge.
ENDS = np.array([-5.5, -2.5, -0.5])
BEST_LOSS = 0.1
# The shares of the jitter's variance that a seed has at every memory, and in every method too.
KINDS = {"independent": (0, 0), "half shared": (0.5, 0), "mostly shared": (0.45, 0.45)}


@dataclass(frozen=True)
class Jittered:
    """`reports` tasks, told apart by `states`, each with six equal methods."""

    reports: int
    seeds: int = 3
    per_decade: int = 10
    kind: str = "independent"
    jitter: float = 0.3
    # Of the edge and the basin's high end, so it is the width's slope too.
    exponent: float = 0.0
    # How many times larger the jitter is at the longest memory.
    last: float = 1.0
    # The standard deviation of an exponent that each seed has to itself.
    own_exponent: float = 0.0

    def tables(self, folder, random_seed):
        rng = np.random.default_rng(random_seed)
        space = space_of(
            task={"name": "teacher_student", "states": list(range(1, self.reports + 1))},
            memory=MEMORIES,
            lr={"min": 1e-8, "max": 100, "per_decade": self.per_decade},
            seeds=self.seeds,
            **METHODS,
        )
        curves = sorted(
            space.curves(),
            key=lambda it: (it.task.states, it.architecture.name, it.optimizer.name, it.memory),
        )
        # Building every trial would be slow, so one row of each curve is repeated.
        rows = planted_rows([Trial(curve, 1.0, 0) for curve in curves], lambda trial: 1.0)
        rows = rows.drop("lr", "seed", "loss").join(
            pl.DataFrame({"seed": space.seeds}), how="cross", maintain_order="left_right"
        )
        rows = rows.join(pl.DataFrame({"lr": space.lrs}), how="cross", maintain_order="left_right")
        loss = pl.Series(self._losses(rng, np.log10(space.lrs)).ravel(), nan_to_null=True)
        rows = rows.with_columns(
            trial_id=pl.int_range(pl.len()).cast(pl.String),
            loss=loss,
            status=pl.when(loss.is_null()).then(pl.lit("diverged")).otherwise("status"),
        )
        manifest, store = Manifest.of(space), Store(folder)
        store.write_manifest(manifest)
        store.append([stamped({"trials": rows}, manifest.sweep_id)])
        return tables(folder)

    def ends(self, memory):
        """The true (..., end) places, but for each task's offset from the grid."""
        x = np.log10(np.asarray(memory, float) / 16)[..., None]
        return ENDS + x * self.exponent * np.array([0, 1, 1])

    def _losses(self, rng, lrs):
        """(report, method, memory, seed, lr), with NaN past the edge."""
        by_memory, by_method = KINDS[self.kind]
        reports, count, seeds = self.reports, len(MEMORIES), self.seeds
        errors = self.jitter * sum(
            math.sqrt(share) * rng.normal(size=(reports, *shape, seeds, 4))
            for share, shape in (
                (1 - by_memory - by_method, (6, count)),
                (by_memory, (6, 1)),
                (by_method, (1, 1)),
            )
        )
        errors[:, :, -1] *= self.last
        x = np.log10(np.array(MEMORIES) / 16)[:, None, None]
        errors += self.own_exponent * x * rng.normal(size=(reports, 6, 1, seeds, 4))
        # The basin lies off the grid by chance, and keeps its width.
        offsets = rng.uniform(-0.5, 0.5, (reports, 1, 1, 1, 2))[..., [0, 0, 1]] / self.per_decade
        ends = self.ends(MEMORIES)[:, None] + offsets + errors[..., :3]
        low, high, edge = np.moveaxis(ends, -1, 0)[..., None]
        floor = np.minimum(BEST_LOSS * np.exp(errors[..., 3:]), 0.49)
        losses = floor + (0.5 - floor) * ((2 * lrs - low - high) / (high - low)) ** 2
        return np.where(lrs > edge, np.nan, np.minimum(losses, 1.9))


def missed(rows, name, truth=0.0):
    """The share of the intervals that exclude the truth."""
    lower, upper = (rows[f"{name}_{end}"].to_numpy() for end in ("lower", "upper"))
    return float(np.mean(((lower > truth) | (upper < truth))[~np.isnan(lower) | ~np.isnan(upper)]))


def stated(found):
    """The claims, each judged as it would be on a page that has its task alone."""
    own_pages = found.claims.partition_by("task_label")
    return pl.concat(it.with_columns(is_clear=holm(pl.col("p_value")) < 0.05) for it in own_pages)


def with_a_finding(found):
    """The share of the reports that state any trend or lead."""
    return stated(found).group_by("task_label").agg(pl.col("is_clear").any())["is_clear"].mean()


def misses(found, planted):
    """For each kind of interval, the share that exclude the truth."""
    curves, landscapes = found.sensitivity, found.scaling
    widths = found.fits.filter(measure="basin_width")
    edges = found.fits.filter(measure="edge_lr")

    def width(rows):
        low, high, _ = planted.ends(rows["memory"].to_numpy()).T
        return high - low

    # These truths leave out the offset, which is small on a fine grid and adds misses on others.
    low, high, edge = 10 ** planted.ends(curves["memory"].to_numpy()).T
    advice = found.prediction(512)
    return {
        "edge_exponent": missed(landscapes, "edge_exponent", planted.exponent),
        "width_slope": missed(landscapes, "width_slope", planted.exponent),
        "basin_high_exponent": missed(landscapes, "basin_high_exponent", planted.exponent),
        "best_lr_exponent": missed(landscapes, "best_lr_exponent", planted.exponent / 2),
        "basin_width": missed(curves, "basin_width", width(curves)),
        "basin_low": missed(curves, "basin_low", low),
        "basin_high": missed(curves, "basin_high", high),
        "edge_lr": missed(curves, "edge_lr", edge),
        "best_lr": missed(curves, "best_lr", np.sqrt(low * high)),
        "best_loss": missed(curves, "best_loss", BEST_LOSS),
        "width's band": missed(widths, "fit", width(widths)),
        "edge's band": missed(edges, "fit", 10 ** planted.ends(edges["memory"].to_numpy())[:, 2]),
        "mean_basin_width": missed(found.ranking, "mean_basin_width", ENDS[1] - ENDS[0]),
        "basin_width_difference": missed(found.comparison, "basin_width_difference"),
        "best_loss_difference": missed(found.comparison, "best_loss_difference"),
        "predicted lr": missed(advice, "lr", 10 ** planted.ends(512)[:2].mean()),
    }
