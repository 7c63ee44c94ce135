"""The work that a store lacks. A trial that failed counts as missing, so it is tried again."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from explorer.analysis.trials.copies import Copies
from explorer.catalog import PROBES
from explorer.planning.adaptive import RESULT, AdaptiveCurve, StoredResults, advanced
from explorer.planning.contests import contenders_of
from explorer.planning.pending import PackGroup, PendingTrials, group_for_packing
from explorer.space import Curve, ProbeRequest, SearchSpace
from explorer.store import Manifest, Store

_TRIAL = ("curve_id", "lr", "seed")


@dataclass(frozen=True)
class MissingWork:
    space: SearchSpace
    # The trials that can be trained now.
    groups: list[PackGroup]
    # By their declared ids, the curves that ask for more trials as their results come in.
    adaptive_curves: dict[str, AdaptiveCurve]
    # How many of the manifest's planned trials have a result.
    stored: int
    # The sweep's manifest. A curve that is already stored under an equivalent id has that id in it.
    adopted: Manifest
    # What to tell the user about the stored trials that are used.
    notes: list[str]

    @property
    def manifest(self) -> Manifest:
        """The manifest, with the lrs that refinement has added so far, and what may follow."""
        curves = self.adaptive_curves.values()
        refined = {curve.id: sorted(curve.refined) for curve in curves if curve.refined}
        to_come = sum(curve.may_refine + curve.may_seed for curve in curves)
        waiting = sum(
            curve.pending.size for curve in curves if curve.pending and curve.pending.round
        )
        most_trials = self.planned + to_come - waiting if to_come else 0
        return self.adopted.model_copy(update={"refined": refined, "most_trials": most_trials})

    @property
    def planned(self) -> int:
        """The sweep's trials, with those that have been added so far."""
        seeds, curves = len(self.space.seeds), self.adaptive_curves.values()
        return self.adopted.planned + sum(
            len(curve.refined) * seeds + curve.seeded for curve in curves
        )


def missing_work(space: SearchSpace, manifest: Manifest, store: Store) -> MissingWork:
    copies = Copies(store.curves())
    manifest = copies.adopted(manifest, space)
    rows = copies.rows_for(manifest, store.trials()).filter(pl.col("status") != "failed")
    results = copies.counted_once(rows)
    planned = results.filter(manifest.in_grid() | manifest.in_rounds())
    done = planned.group_by("curve_id").agg(rows=pl.struct("lr", "seed")).collect()
    is_whole = pl.col("rows").list.len() == len(space.lrs) * len(space.seeds)
    finished = set(done.filter(is_whole)["curve_id"])
    begun = dict(zip(*done.filter(~is_whole), strict=True))
    past = StoredResults(
        copies,
        _stored_results(results, manifest)
        if space.refine or space.tune or space.more_seeds
        else {},
        _failures(copies.rows_for(manifest, store.scan("trials"))) if space.tune else {},
    )

    wanted, adaptive_curves, curves = [], {}, {}
    probes, contenders = ProbeRequest(space.probes), contenders_of(space)
    for curve, *_ in space.distinct_curves:
        curves[key := copies.id_of(curve)] = curve
        if space.refine or space.more_seeds or curve.study:
            targets = [target for target, _ in manifest.targets_of(key)]
            adaptive = AdaptiveCurve(curve, targets, space, past, contenders[curve.id])
            adaptive_curves[curve.id] = adaptive
        elif key not in finished:
            wanted.append(PendingTrials(curve, space.lrs, space.seeds, probes, begun.get(key)))
    wanted += advanced(adaptive_curves, adaptive_curves)
    curves |= {adaptive.id: adaptive.curve for adaptive in adaptive_curves.values()}
    stored, notes = int(done["rows"].list.len().sum()), _history_notes(curves, copies)
    notes += _target_notes(manifest, curves, copies)
    work = MissingWork(space, [], adaptive_curves, stored, manifest, notes)
    if space.probes:
        reported = work.manifest.reported() & pl.col("seed").is_in(space.seeds)
        wanted += _unprobed(results.filter(reported), rows, space, store, curves)
    work.groups.extend(group_for_packing(wanted))
    return work


def _stored_results(results: pl.LazyFrame, manifest: Manifest) -> dict[str, pl.Series]:
    own = results.filter(pl.col("curve_id").is_in(manifest.curve_ids) | manifest.in_rounds())
    return dict(zip(*own.group_by("curve_id").agg(rows=RESULT).collect(), strict=True))


def _failures(rows: pl.LazyFrame) -> dict[str, dict[tuple[float, int], int]]:
    """How often each trial of a tuning round has failed. Two files may hold the same row."""
    failed = rows.filter(role="tune", status="failed")
    counts = failed.group_by(_TRIAL).agg(pl.col("written_at").n_unique()).collect()
    found: dict[str, dict[tuple[float, int], int]] = defaultdict(dict)
    for curve_id, lr, seed, count in counts.iter_rows():
        found[curve_id][lr, seed] = count
    return dict(found)


def _target_notes(manifest: Manifest, curves: dict[str, Curve], copies: Copies) -> list[str]:
    stored = {(key, stored.target) for key in curves for stored in copies.pools.get(key, ())}
    if all(target in dict(manifest.targets_of(key)) for key, target in stored):
        return []
    return [
        "Trials that were stored with another target are reused, and measured against this one. "
        "Queries show each target as a task of its own; choose one by the column task_target."
    ]


def _history_notes(curves: dict[str, Curve], copies: Copies) -> list[str]:
    kept: set[tuple[str, int]] = set()
    for key, curve in curves.items():
        for name in () if curve.script else ("eval_every", "log_every"):
            values = {stored.options[f"training_{name}"] for stored in copies.pools.get(key, ())}
            kept |= {(name, value) for value in values - {curve.training.option(name)}}
    if not kept:
        return []
    return [
        "Stored trials keep the history that they were recorded with "
        f"({', '.join(f'{name} {value}' for name, value in sorted(kept))}), since another would "
        "not change their results. To record it anew, use another store."
    ]


def _unprobed(
    results: pl.LazyFrame,
    with_copies: pl.LazyFrame,
    space: SearchSpace,
    store: Store,
    curves: dict[str, Curve],
) -> Iterator[PendingTrials]:
    """Yield the stored trials that lack a probe. A diverged trial needs no probe at its end."""
    wanted = pl.LazyFrame(
        [
            (index, name, PROBES[name].revision, stage == "end")
            for index, (name, stage) in enumerate(space.probes)
        ],
        {"index": pl.Int64, "probe": pl.String, "revision": pl.Int32, "at_end": pl.Boolean},
        orient="row",
    )
    measured = (
        store.scan("probes")
        .select("trial_id", "probe", "revision", at_end=pl.col("step") > 0)
        .unique()
        .join(with_copies.select("trial_id", *_TRIAL), on="trial_id")
    )
    lacking = (
        results.select(*_TRIAL, "stored_id", "status")
        .join(wanted, how="cross")
        .filter((pl.col("status") == "completed") | ~pl.col("at_end"))
        .join(measured, on=[*_TRIAL, "probe", "revision", "at_end"], how="anti")
        .group_by(*_TRIAL, "stored_id")
        .agg(pl.col("index").sort())
        .group_by("curve_id", "stored_id", "index")
        .agg(rows=pl.struct("lr", "seed"))
        .collect()
    )
    for curve_id, stored_id, indices, rows in zip(*lacking.sort("stored_id"), strict=True):
        probe_request = ProbeRequest(tuple(space.probes[i] for i in indices), stored=True)
        lrs = tuple(rows.struct.field("lr").unique().sort())
        curve = replace(curves[curve_id], stored_as=stored_id)
        yield PendingTrials(curve, lrs, space.seeds, probe_request, rows)
