"""The curves that are shown: each pool of copies, under each target that its latest sweep set."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from explorer.analysis.copies import RETARGETING, Copies, Stored, retargeting
from explorer.space.trial import digest
from explorer.store import Manifest
from explorer.store.manifest import Labelled

_IDS = ("curve_id", "landscape_id", "study_id")


class _View(NamedTuple):
    pool: str
    target: float | None
    # The stored curve that the sweep named, and the label that it gave to the task.
    named: Stored
    label: str | None = None
    # False for the winner of a study that has since been run again under another id.
    counts: bool = True


class Views:
    """`manifests` are the sweeps whose targets apply, oldest first."""

    def __init__(self, copies: Copies, manifests: Sequence[Manifest]) -> None:
        self._copies = copies
        latest: dict[Hashable, list[_View]] = {}
        for manifest in manifests:
            latest |= self._asked_by(manifest)
        self._views = [view for views in latest.values() for view in views]
        asked = {view.pool for view in self._views}
        for pool, (first, *_) in copies.pools.items():
            if pool not in asked:
                self._views.append(
                    _View(pool, first.target, first, counts=self._slot(first) not in latest)
                )
                latest.setdefault(self._slot(first), [])
        # Whether every stored curve is shown as it is, but perhaps in another's landscape.
        self.is_plain = len(self._views) == len(copies.stored) == len(copies.pools) and all(
            view.counts
            and view.target == view.named.target
            and all(
                copies.ids.get(key) == key for key in (view.named.id, view.named.row["study_id"])
            )
            for view in self._views
        )
        self.joins_landscapes = any(old != new for old, new in copies.ids.items())

    @cached_property
    def curves(self) -> pl.DataFrame:
        """A row for each shown curve, as `Store.curves` has them."""
        rows = []
        for view in self._views:
            # A curve that only failed may not have resolved its options.
            shown = min(
                self._copies.pools[view.pool],
                key=lambda it: ("null" in it.row["resolved"], it.target != view.target),
            )
            rows.append(self._row(shown, view))
        return pl.DataFrame(rows, self._copies.schema)

    @cached_property
    def members(self) -> pl.DataFrame:
        """The same for each stored curve within each shown one, and how to read its trials."""
        rows = []
        for view in self._views:
            for it in self._copies.pools[view.pool]:
                share, constant = retargeting(it, view.target)
                # Only its code knows the target of a user's task.
                counts = view.counts and (share is not None or it.target == view.target)
                own = {"target_share": share, "target_constant": constant, "counts": counts}
                rows.append(self._row(it, view) | own | {"stored_id": it.id})
        extra = RETARGETING | {"counts": pl.Boolean, "stored_id": pl.String}
        return pl.DataFrame(rows, dict(self._copies.schema) | extra)

    def renamed(self, manifest: Manifest) -> Manifest:
        """The manifest in the ids of the shown curves."""
        if self.is_plain and not self.joins_landscapes:
            return manifest
        renamed, labels = manifest.renamed(self._shown_ids), {}
        for views in self._asked_by(manifest).values():
            for view in views:
                ids = self._ids[self._copies.ids[view.named.row["landscape_id"]]]
                if (key := ids.get(view.target)) and not view.named.is_round:
                    given = renamed.labels.get(key, Labelled())
                    labels[key] = given.model_copy(update={"task": view.label})
        return renamed.model_copy(update={"labels": renamed.labels | labels})

    def _asked_by(self, manifest: Manifest) -> dict[Hashable, list[_View]]:
        asked: dict[Hashable, dict[float | None, _View]] = defaultdict(dict)
        for key, curve in self._named_by(manifest):
            label = manifest.labels.get(curve.row["landscape_id"], Labelled()).task
            # Older manifests list no targets, and name only curves that ran with theirs.
            targets = [(curve.target, label)]
            if manifest.targets is not None:
                targets = manifest.targets_of(key, label)
            for target, label in targets:
                view = _View(self._copies.ids[curve.id], target, curve, label)
                asked[self._slot(curve)].setdefault(target, view)
        return {slot: list(views.values()) for slot, views in asked.items()}

    def _named_by(self, manifest: Manifest) -> Iterator[tuple[str, Stored]]:
        copies = self._copies
        yield from ((key, copies.stored[key]) for key in manifest.curve_ids if key in copies.stored)
        for key in manifest.study_ids:
            for curve in self._rounds.get(copies.ids.get(key, key), ()):
                if manifest.targets is not None or curve.row["study_id"] == key:
                    yield key, curve

    @cached_property
    def _rounds(self) -> dict[str, list[Stored]]:
        rounds = defaultdict(list)
        for curve in self._copies.stored.values():
            if curve.is_round:
                rounds[self._copies.ids[curve.row["study_id"]]].append(curve)
        return dict(rounds)

    def _slot(self, curve: Stored) -> Hashable:
        """One sweep decides what is shown in each. Rounds are never rivals, so all are shown."""
        return self._copies.ids[curve.id] if curve.is_round else curve.place

    @cached_property
    def _ids(self) -> dict[str, dict[float | None, str]]:
        """By target, the id of each pool, landscape and study. One target needs no new id."""
        pooled = self._copies.ids
        stored: dict[Hashable, str] = {}
        for curve in self._copies.stored.values():
            for key in filter(None, map(curve.row.get, _IDS)):
                stored.setdefault((pooled[key], curve.target), key)
        targets: dict[str, dict[float | None, None]] = defaultdict(dict)
        for view in self._views:
            for key in filter(None, map(view.named.row.get, _IDS)):
                targets[pooled[key]][view.target] = None
        return {
            key: {
                target: key if len(own) == 1 else stored.get((key, target)) or digest([key, target])
                for target in own
            }
            for key, own in targets.items()
        }

    @cached_property
    def _shown_ids(self) -> dict[str, list[str]]:
        return {old: list(self._ids[new].values()) for old, new in self._copies.ids.items()}

    def _row(self, curve: Stored, view: _View) -> dict[str, Any]:
        if self.is_plain and not self.joins_landscapes:
            return curve.row
        row = curve.row | {
            name: self._ids[self._copies.ids[key]][view.target]
            for name in _IDS
            if (key := curve.row[name])
        }
        if curve.target != view.target:
            row["options"] = json.dumps(curve.options | {"task_target": view.target})
        return row
