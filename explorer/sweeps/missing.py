"""The work that a store lacks. A trial that failed counts as missing, so it is tried again."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from explorer.catalog import PROBES
from explorer.space import Curve, Errand, SearchSpace
from explorer.store import Manifest, Store
from explorer.sweeps.courses import RESULT, Course
from explorer.sweeps.orders import Order, Shape, shapes_of


@dataclass(frozen=True)
class Work:
    space: SearchSpace
    # What can be trained now.
    shapes: list[Shape]
    # The curves that are tuned or refined, which ask for more as their results come in.
    courses: list[Course]
    # How many of the manifest's planned trials have a result.
    stored: int

    @property
    def refined(self) -> dict[str, list[float]]:
        return {it.curve.id: sorted(it.refined) for it in self.courses if it.refined}


def missing_work(space: SearchSpace, manifest: Manifest, store: Store) -> Work:
    results = store.trials().filter(pl.col("status") != "failed")
    planned = results.filter(manifest.in_grid() | manifest.in_rounds())
    done = planned.group_by("curve_id").agg(rows=pl.struct("lr", "seed")).collect()
    is_whole = pl.col("rows").list.len() == len(space.lrs) * len(space.seeds)
    finished = set(done.filter(is_whole)["curve_id"])
    begun = dict(zip(*done.filter(~is_whole), strict=True))
    stored = _stored_results(results, manifest) if space.refine or space.tune else {}
    settings = _tuned_settings(store) if space.tune else {}

    orders, courses, curves = [], [], {}
    for curve in space.curves():
        if space.refine or curve.study:
            courses.append(course := Course(curve, space, stored, settings))
            orders += [course.order] if course.order else []
            curve = course.curve
        elif curve.id not in finished:
            errand = Errand(space.probes)
            orders.append(Order(curve, space.lrs, space.seeds, errand, begun.get(curve.id)))
        curves[curve.id] = curve
    work = Work(space, [], courses, int(done["rows"].list.len().sum()))
    if space.probes:
        reported = manifest.model_copy(update={"refined": work.refined}).reported()
        orders += _unprobed(results.filter(reported), space, store, curves)
    work.shapes.extend(shapes_of(orders))
    return work


def _stored_results(results: pl.LazyFrame, manifest: Manifest) -> dict[str, pl.Series]:
    own = results.filter(pl.col("curve_id").is_in(manifest.curve_ids) | manifest.in_rounds())
    return dict(zip(*own.group_by("curve_id").agg(rows=RESULT).collect(), strict=True))


def _tuned_settings(store: Store) -> dict[str, dict[str, Any]]:
    curves = store.curves().drop_nulls("study_id").select("curve_id", "options", "resolved")
    return {
        curve_id: {
            name.removeprefix("optimizer_"): value
            for name, value in json.loads(resolved).items()
            if json.loads(options)[name] == "tuned"
        }
        for curve_id, options, resolved in curves.iter_rows()
    }


def _unprobed(
    results: pl.LazyFrame, space: SearchSpace, store: Store, curves: dict[str, Curve]
) -> Iterator[Order]:
    """The stored trials that lack a probe. One that diverged has no end to measure."""
    wanted = pl.LazyFrame(
        [
            (index, name, PROBES[name].revision, stage == "end")
            for index, (name, stage) in enumerate(space.probes)
        ],
        {"index": pl.Int64, "probe": pl.String, "revision": pl.Int32, "at_end": pl.Boolean},
        orient="row",
    )
    measured = store.scan("probes").select(
        "trial_id", "probe", "revision", at_end=pl.col("step") > 0
    )
    lacking = (
        results.select("trial_id", "curve_id", "lr", "seed", "status")
        .join(wanted, how="cross")
        .filter((pl.col("status") == "completed") | ~pl.col("at_end"))
        .join(measured.unique(), on=["trial_id", "probe", "revision", "at_end"], how="anti")
        .group_by("curve_id", "lr", "seed")
        .agg(pl.col("index").sort())
        .group_by("curve_id", "index")
        .agg(rows=pl.struct("lr", "seed"))
        .collect()
    )
    for curve_id, indices, rows in zip(*lacking.sort("curve_id"), strict=True):
        errand = Errand(tuple(space.probes[i] for i in indices), stored=True)
        lrs = tuple(rows.struct.field("lr").unique().sort())
        yield Order(curves[curve_id], lrs, space.seeds, errand, rows)
