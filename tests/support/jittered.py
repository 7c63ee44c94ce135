"""Many planted sweeps at once, whose methods differ or move with memory only if asked to.

Each seed moves both ends of the basin, the edge and the lowest loss by some jitter. Added seeds go
through the planner's own rounds. The truth is the median curve of very many seeds.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from explorer.analysis.methods.claims import judged
from explorer.analysis.methods.comparison import tested_pairs
from explorer.analysis.stats.intervals import LEVEL
from explorer.planning.contests import contenders_of
from explorer.space import Trial
from explorer.store import Manifest, Store, stamped
from tests.support.building import space_of
from tests.support.planted import planted_rows, tables

MEMORIES = (2, 8, 32, 128)
# In decades of lr, at memory 16: the basin's two ends, and the edge.
ENDS = np.array([-5.5, -2.5, -0.5])
BEST_LOSS, TARGET, INITIAL = 0.1, 0.5, 2.0
# The shares of the jitter's variance that a seed has at every memory, and in every method too.
KINDS = {"independent": (0, 0), "half shared": (0.5, 0), "mostly shared": (0.45, 0.45)}
_FINE = np.arange(-9, 3, 0.01)


@dataclass(frozen=True)
class Jittered:
    """Each of the `sweeps` is a task of one store, told apart by `states`."""

    sweeps: int = 100
    seeds: int = 3
    # If it is given, seeds are added up to this many.
    most: int | None = None
    decide: str = "both"
    methods: int = 6
    memories: tuple[int, ...] = MEMORIES
    per_decade: int = 3
    kind: str = "independent"
    jitter: float = 0.3
    # How many times larger the jitter is at the longest memory.
    last: float = 1.0
    # The standard deviation of an exponent that each seed has to itself.
    own_exponent: float = 0.0
    # The share of the seeds that never learn.
    dead: float = 0.0
    # Whether the lowest loss varies by Cauchy's distribution, and not by the normal one.
    has_heavy_tails: bool = False
    # Whether every second method has only a third of the lrs.
    has_unequal_grids: bool = False
    # Whether the basin's floor is level, with noise at each lr, and not a parabola.
    is_flat: bool = False
    # What is real: the exponents of the edge and the high end, and of the lowest loss. The first
    # method's basin is wider by `wider` decades, and its lowest loss is `lower` times the others'.
    exponent: float = 0.0
    loss_exponent: float = 0.0
    wider: float = 0.0
    lower: float = 1.0

    def tables(self, folder, random_seed):
        rng, space = np.random.default_rng(random_seed), self._space(self.sweeps)
        grid = np.log10(space.lrs) - self.offsets[:, None, None, None, None]
        losses = self._losses(rng, grid, self.most or self.seeds)
        is_run = np.ones(losses.shape, bool)
        if self.has_unequal_grids:
            is_run[:, 1::2, ..., np.arange(len(space.lrs)) % 3 > 0] = False
        for sweep in range(self.sweeps if self.most else 0):
            self._add_seeds(losses[sweep], is_run[sweep])

        # Building every trial would be slow, so one row of each curve is repeated.
        rows = planted_rows([Trial(curve, 1.0, 0) for curve in _ordered(space)], lambda trial: 1.0)
        *place, seed, lr = np.nonzero(is_run)
        loss = pl.Series(losses[is_run]).replace(math.inf, None)
        rows = rows[np.ravel_multi_index(place, losses.shape[:3])].with_columns(
            trial_id=pl.int_range(pl.len()).cast(pl.String),
            lr=pl.Series(space.lrs)[lr],
            seed=seed,
            loss=loss,
            accuracy=1 - loss / INITIAL,
            status=pl.when(loss.is_null()).then(pl.lit("diverged")).otherwise("status"),
        )
        manifest, store = Manifest.of(space), Store(folder)
        store.write_manifest(manifest)
        store.append([stamped({"trials": rows}, manifest.sweep_id)])
        return tables(folder)

    @cached_property
    def offsets(self):
        """By how many decades each sweep's landscapes lie off the grid."""
        return np.random.default_rng(0).uniform(-1.5, 1.5, self.sweeps) / self.per_decade

    @cached_property
    def truth(self):
        """A row for each sweep and memory, with the measures of the last method's median curve."""
        seeds = self._losses(np.random.default_rng(0), _FINE[None, None, None, None], 8001, 1)
        lrs, rows = np.log10(self._space(1).lrs), []
        for memory, median in zip(self.memories, np.median(seeds[0, 0], 1), strict=True):
            # The lowest of many noisy medians would be too low.
            floor = BEST_LOSS if self.is_flat else median.min()
            basin, edge = _FINE[median <= TARGET], _FINE[np.isinf(median)][0] - 0.005
            low, high = (basin[0] - 0.005, basin[-1] + 0.005) if len(basin) else (np.nan, np.nan)
            for sweep, offset in enumerate(self.offsets):
                curve = np.interp(lrs - offset, _FINE, np.minimum(median, INITIAL))
                places = {
                    "basin_low": low,
                    "basin_high": high,
                    "edge_lr": edge,
                    "best_lr": (low + high) / 2,
                }
                rows.append(
                    {name: 10 ** (place + offset) for name, place in places.items()}
                    | {"task_states": sweep + 1, "memory": float(memory)}
                    | {"basin_width": np.nan_to_num(high - low), "best_loss": floor}
                    | {"best_accuracy": 1 - curve.min() / INITIAL, "curve": curve.tolist()}
                    | {"sensitivity": curve.mean() - curve.min()}
                )
        return pl.DataFrame(rows)

    def _space(self, sweeps):
        return space_of(
            task={"name": "teacher_student", "states": list(range(1, sweeps + 1))},
            architecture={"name": "rnn", "init_scale": list(range(1, self.methods + 1))},
            memory=list(self.memories),
            lr={"min": 1e-8, "max": 100, "per_decade": self.per_decade},
            seeds={"min": self.seeds, "max": self.most, "decide": self.decide}
            if self.most
            else self.seeds,
        )

    @cached_property
    def _one_sweep(self):
        return self._space(1)

    def _add_seeds(self, losses, is_run):
        """Clear the (method, memory, seed, lr) `is_run` where the planner asks for nothing."""
        space = self._one_sweep
        found = contenders_of(space)
        members = {}
        for curve, place in zip(_ordered(space), np.ndindex(losses.shape[:2]), strict=True):
            (member,), tried = found[curve.id], np.flatnonzero(is_run[place][0])
            member.seeds = np.full(len(tried), self.seeds)
            loss = losses[place].T[tried]
            values = np.stack(np.broadcast_arrays(loss, INITIAL, 1.0, TARGET), -1)
            members[member] = place, tried, values
        while due := [member for member in members if member.is_due and not member.contest.is_over]:
            for member in due:
                _, tried, values = members[member]
                while member.extend(np.array(space.lrs)[tried], values):
                    pass
                member.contest.finish_look(member)
        for member, (place, tried, _) in members.items():
            is_run[place][:, tried] = np.arange(self.most)[:, None] < member.seeds

    def _losses(self, rng, x, seeds, methods=None):
        """(sweep, method, memory, seed, lr), at x = log10 lr. It is infinite past the edge."""
        by_memory, by_method = KINDS[self.kind]
        sweeps, count, methods = len(x), len(self.memories), methods or self.methods
        errors = self.jitter * sum(
            math.sqrt(share) * rng.normal(size=(sweeps, *shape, seeds, 4))
            for share, shape in (
                (1 - by_memory - by_method, (methods, count)),
                (by_memory, (methods, 1)),
                (by_method, (1, 1)),
            )
        )
        if self.has_heavy_tails:
            errors[..., 3] = self.jitter * rng.standard_cauchy(errors.shape[:-1]).clip(-99, 99)
        errors[:, :, -1] *= self.last
        scale = np.log10(np.array(self.memories) / 16)[:, None, None]
        errors += self.own_exponent * scale * rng.normal(size=(sweeps, methods, 1, seeds, 4))
        errors[..., 1:3] += self.exponent * scale
        errors[..., 3:] += self.loss_exponent * scale * math.log(10)
        if methods > 1:
            errors[:, 0] += [-self.wider / 2, self.wider / 2, 0, math.log(self.lower)]
        low, high, edge = np.moveaxis(ENDS + errors[..., :3], -1, 0)[..., None]
        distance = np.abs((2 * x - low - high) / np.maximum(high - low, 0.01))
        floor = BEST_LOSS * np.exp(errors[..., 3:])
        if self.is_flat:
            floor = BEST_LOSS * np.exp(self.jitter * rng.normal(size=distance.shape))
            distance = distance**20
        losses = floor + np.abs(TARGET - floor) * np.minimum(distance, 1e3) ** 2
        losses = np.where(rng.random(low.shape) < self.dead, 1.9, np.minimum(losses, 1.9))
        return np.where(x > edge, np.inf, losses)


_ONE = {"memories": (16,)}
# The cases in which every method is the same, at every memory.
EQUAL = {
    "2 methods": Jittered(methods=2, **_ONE),
    "8 methods": Jittered(methods=8, **_ONE),
    "15 methods": Jittered(methods=15, **_ONE),
    "30% of the seeds never learn": Jittered(methods=2, dead=0.3, **_ONE),
    "50% of the seeds never learn": Jittered(methods=2, dead=0.5, **_ONE),
    "Unequal lr grids, a flat basin": Jittered(
        methods=4, has_unequal_grids=True, is_flat=True, **_ONE
    ),
    "Unequal lr grids, a smooth one": Jittered(
        methods=2, jitter=0.03, has_unequal_grids=True, **_ONE
    ),
    "Heavy-tailed losses": Jittered(methods=4, has_heavy_tails=True, **_ONE),
    "Noise that the methods share": Jittered(methods=2, kind="mostly shared"),
    "Noise at one memory only": Jittered(methods=2, jitter=0.1, last=6, per_decade=10),
    "An exponent for each seed": Jittered(methods=2, jitter=0.1, own_exponent=0.3, per_decade=10),
}


def _ordered(space):
    return sorted(
        space.curves(),
        key=lambda curve: (curve.task.states, curve.architecture.init_scale, curve.memory),
    )


def families(found):
    """Each sweep's pairs and claims, judged as they would be in a store of its own."""
    curves = found._compared
    pairs = tested_pairs(curves, found._reported.measures)
    pairs = pairs.with_columns(task=curves["task_label"][pairs["a"]])
    claims = found.claims.partition_by("task_label", as_dict=True)
    return [
        judged(own, claims.get(task, found.claims.clear()))
        for task, own in pairs.partition_by("task", as_dict=True).items()
    ]


def with_a_statement(found):
    """The share of the sweeps that state any difference or trend."""
    is_stated = (pl.min_horizontal("best_loss_p", "basin_width_p") < LEVEL).any()
    return np.mean(
        [
            family.pairs.select(is_stated).item() or family.claims["is_clear"].any()
            for family in families(found)
        ]
    )


def power(found, measure):
    """The share of the first method's leads that are stated."""
    pairs = pl.concat(family.pairs for family in families(found))
    labels = found._compared["method_label"]
    leads = pairs.filter(labels[pairs["a"]] == labels[0])
    return (leads[f"{measure}_p"] < LEVEL).fill_null(False).mean()


def missed(rows, name, truth=0.0):
    """The share of the intervals that exclude the truth, or NaN if there are none."""
    lower, upper = (rows[f"{name}_{end}"].to_numpy() for end in ("lower", "upper"))
    slack, is_given = 1e-9 * np.abs(truth), ~np.isnan(lower) | ~np.isnan(upper)
    is_missed = ((lower > truth + slack) | (upper < truth - slack))[is_given & ~np.isnan(truth)]
    return float(is_missed.mean()) if len(is_missed) else math.nan


def misses(found, planted):
    """For each kind of interval, the share that exclude the truth. The methods must be equal."""
    shares = {
        name: missed(found.comparison, name)
        for name in ("best_loss_difference", "basin_width_difference")
    }
    # If half of the seeds learn, every curve between theirs and the others' is a median.
    if planted.dead == 0.5:
        return shares

    def true(rows, keys=("task_states", "memory"), truth=planted.truth):
        return rows.select(keys).join(truth, on=keys, how="left", maintain_order="left")

    names = ["best_loss", "basin_width", "basin_low", "basin_high", "edge_lr"]
    # A flat basin has no best lr, and the other two are of the lrs that a curve has.
    names += ["best_lr", "best_accuracy", "sensitivity"] * (not planted.has_unequal_grids)
    curves = true(found.sensitivity)
    shares |= {name: missed(found.sensitivity, name, curves[name].to_numpy()) for name in names}
    if len(planted.memories) < 3:
        return shares

    landscapes, x = found.scaling, np.log10(planted.memories)
    truths = planted.truth.partition_by("task_states", as_dict=True)
    own = [truths[sweep,] for sweep in landscapes["task_states"]]
    lrs = np.log10(planted._one_sweep.lrs)

    def regret(rows, lr):
        curves = np.array(rows["curve"].to_list())
        return np.interp(np.log10(lr or np.nan), lrs, curves.mean(0)) - curves.min(1).mean()

    def slope(rows, name):
        y = rows[name].to_numpy() if name == "basin_width" else np.log10(rows[name].to_numpy())
        return np.polyfit(x, y, 1)[0] if rows["basin_width"].min() > 0 else np.nan

    expected = {
        "transfer_regret": list(map(regret, own, landscapes["transfer_lr"])),
        "horizon": [rows.filter(pl.col("basin_width") > 0)["memory"].max() or 0 for rows in own],
        "width_slope": [slope(rows, "basin_width") for rows in own],
        "edge_exponent": [slope(rows, "edge_lr") for rows in own],
        "basin_high_exponent": [slope(rows, "basin_high") for rows in own],
        "best_lr_exponent": [slope(rows, "best_lr") for rows in own],
    }
    shares |= {name: missed(landscapes, name, np.array(expected[name])) for name in expected}
    mean = planted.truth.group_by("task_states").agg(pl.col("basin_width").mean())
    widths = true(found.ranking, ("task_states",), mean)["basin_width"].to_numpy()
    return shares | {"mean_basin_width": missed(found.ranking, "mean_basin_width", widths)}
