"""The curves that the tables show: one for each pool of copies and each of its targets.

A pool is shown under every target that its trials were written with, and under every target that
a sweep asked for. Each target is a task of its own, so no sweep takes a curve away from another.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from explorer.analysis.trials.copies import RETARGETING, Copies, StoredCurve, retargeting
from explorer.space.trial import digest
from explorer.store import Manifest
from explorer.store.manifest import Labelled

_IDS = ("curve_id", "landscape_id", "study_id")


class Views:
    """A view is a pool under one target. `manifests` are the sweeps to follow, oldest first."""

    def __init__(self, copies: Copies, manifests: Sequence[Manifest]) -> None:
        self._copies = copies
        self._stored_ids: dict[Hashable, str] = {}
        self._rounds: dict[str, list[StoredCurve]] = defaultdict(list)
        for curve in copies.stored.values():
            for key in filter(None, map(curve.row.get, _IDS)):
                self._stored_ids.setdefault((copies.ids[key], curve.target), key)
            if curve.is_round:
                self._rounds[copies.ids[curve.study_id]].append(curve)
        wanted = [(curve, curve.target) for curve in reversed(copies.stored.values())]
        wanted += [
            (curve, target)
            for manifest in manifests
            for curve, target, _ in self._asked_by(manifest)
        ]
        # Copies of a tuned curve may have different winners. The latest sweep's winner counts.
        winners = {(curve.copy_key, target): copies.ids[curve.id] for curve, target in wanted}
        # For each view, whether its trials count towards the measures.
        self._counts = {
            (pool := copies.ids[curve.id], target): curve.is_round
            or winners[curve.copy_key, target] == pool
            for curve, target in wanted
        }
        self.changes_ids = any(old != new for old, new in copies.ids.items())
        # Whether each stored curve is shown once, and at most its landscape's id has changed.
        self.is_plain = (
            len(self._counts) == len(copies.stored) == len(copies.pools)
            and all(self._counts.values())
            and all(
                copies.ids.get(stored.study_id) == stored.study_id
                for stored in copies.stored.values()
            )
        )

    @cached_property
    def curves(self) -> pl.DataFrame:
        """A row for each view, with the columns of `Store.curves`."""
        rows = []
        for pool, target in self._counts:
            # A curve whose trials all failed may not have resolved its options.
            shown = min(
                self._copies.pools[pool],
                key=lambda stored: ("null" in stored.row["resolved"], stored.target != target),
            )
            rows.append(self._row(shown, target))
        return pl.DataFrame(rows, self._copies.schema)

    @cached_property
    def members(self) -> pl.DataFrame:
        """A row for each stored curve in each view, with how to measure it against that target."""
        rows = []
        for (pool, target), counts in self._counts.items():
            for curve in self._copies.pools[pool]:
                share, constant = retargeting(curve, target)
                # The default target of a user's task is known only from trials that ran with it.
                if share is not None or curve.target == target:
                    own = {"target_share": share, "target_constant": constant, "counts": counts}
                    rows.append(self._row(curve, target) | own | {"stored_id": curve.id})
        extra = RETARGETING | {"counts": pl.Boolean, "stored_id": pl.String}
        return pl.DataFrame(rows, dict(self._copies.schema) | extra)

    def renamed(self, manifest: Manifest) -> Manifest:
        """Return the manifest with the ids of the views that this sweep asked for."""
        if self.is_plain and not self.changes_ids:
            return manifest
        pooled = self._copies.ids
        task_labels: dict[str, str | None] = {}
        shown: dict[str, list[str]] = defaultdict(list)
        for curve, target, label in self._asked_by(manifest):
            for key in filter(None, map(curve.row.get, _IDS)):
                shown[pooled[key]].append(self._shown_id(key, target))
            if not curve.is_round:
                task_labels.setdefault(self._shown_id(curve.row["landscape_id"], target), label)
        renamed = manifest.renamed({old: shown[new] for old, new in pooled.items() if new in shown})
        labels = {
            key: renamed.labels.get(key, Labelled()).model_copy(update={"task": label})
            for key, label in task_labels.items()
        }
        return renamed.model_copy(update={"labels": renamed.labels | labels})

    def _asked_by(self, sweep: Manifest) -> Iterator[tuple[StoredCurve, float | None, str | None]]:
        """Yield each stored curve that a sweep names, with each target and its task's label."""
        stored, pooled = self._copies.stored, self._copies.ids
        named = [(key, stored[key]) for key in sweep.curve_ids if key in stored]
        named += [
            (key, stored)
            for key in sweep.study_ids
            for stored in self._rounds[pooled.get(key, key)]
        ]
        for key, curve in named:
            label = sweep.labels.get(curve.row["landscape_id"], Labelled()).task
            yield from ((curve, *target) for target in sweep.targets_of(key, label))

    def _shown_id(self, key: str, target: float | None) -> str:
        """The id of the first copy that was stored with this target, or else a new id."""
        pooled = self._copies.ids[key]
        return self._stored_ids.get((pooled, target)) or digest([pooled, target])

    def _row(self, curve: StoredCurve, target: float | None) -> dict[str, Any]:
        ids = {name: self._shown_id(key, target) for name in _IDS if (key := curve.row[name])}
        if curve.target == target:
            return curve.row | ids
        return curve.row | ids | {"options": json.dumps(curve.options | {"task_target": target})}
