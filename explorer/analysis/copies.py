"""Curves that are one training under several ids, because they differ only in inert settings.

A row keeps the ids that it was written with. On reading, the copies of a curve form a pool, which
goes by the ids of the copy that was stored first.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from explorer.analysis.settings import NAMES
from explorer.catalog import CATALOG
from explorer.catalog.values import TUNED
from explorer.space import Curve, SearchSpace
from explorer.space.trial import training_key
from explorer.store import Manifest


@dataclass(frozen=True, eq=False)
class Stored:
    """A stored curve. `row` is its row of `Store.curves`."""

    row: dict[str, Any]
    options: dict[str, Any]
    key: str

    @property
    def id(self) -> str:
        return str(self.row["curve_id"])

    @property
    def target(self) -> float | None:
        return self.options.get("task_target")

    @property
    def is_round(self) -> bool:
        return bool(self.row["role"] == "tune")

    @property
    def landscape(self) -> Hashable:
        return self.key, self.options.get("optimizer_tuning_rounds")

    @property
    def place(self) -> Hashable:
        """What it shares with its copies."""
        return self.landscape, self.row["memory"], self.row["round"] if self.is_round else None

    @cached_property
    def setting(self) -> dict[str, Any]:
        """The values that tuning gave it."""
        return {
            name.removeprefix("optimizer_"): value
            for name, value in json.loads(self.row["resolved"]).items()
            if self.options[name] == TUNED
        }

    def usual_target(self) -> tuple[float, float] | None:
        """The task's own target as (share of the baseline, constant); None for a user's task."""
        entry: Any = CATALOG["task"].get(self.row["task"])
        if entry is None or "task_code" in self.options:
            return None
        given = {name.removeprefix("task_"): value for name, value in self.options.items()}
        return entry.model_construct(**given).usual_target


class Copies:
    """The pools of some stored curves."""

    def __init__(self, curves: pl.DataFrame) -> None:
        self.schema = curves.schema
        self.stored = _read(curves.sort("written_at", "curve_id"))
        # From the id of each curve, landscape and study to the id that it goes by.
        self.ids = _study_ids(self.stored.values())
        self.pools: dict[str, list[Stored]] = defaultdict(list)
        self._firsts: dict[Hashable, str] = {}
        self._studies: dict[Hashable, str] = {}
        for it in self.stored.values():
            landscape_id, study_id = it.row["landscape_id"], self.ids.get(it.row["study_id"])
            self.ids[landscape_id] = self._firsts.setdefault(it.landscape, landscape_id)
            self.ids[it.id] = self._firsts.setdefault((it.place, study_id), it.id)
            self.pools[self.ids[it.id]].append(it)
            if study_id:
                self._studies.setdefault((it.key, it.row["memory"]), study_id)

    def id_of(self, curve: Curve) -> str:
        """The id that a search space's curve goes by: its own, unless a copy is stored."""
        if curve.id in self.ids or not self.ids:
            return self.ids.get(curve.id, curve.id)
        place = _landscape(curve), curve.memory, curve.round
        return self._firsts.get((place, self.study_id_of(curve)), curve.id)

    def study_id_of(self, curve: Curve) -> str | None:
        if curve.study_id is None:
            return None
        stored = self._studies.get((curve.training_key, curve.memory), curve.study_id)
        return self.ids.get(curve.study_id, stored)

    def pool_of(self, curve: Curve) -> list[Stored]:
        return self.pools.get(self.id_of(curve), [])

    def adopted(self, manifest: Manifest, space: SearchSpace) -> Manifest:
        """The manifest of a new sweep, naming the stored copies of its curves."""
        ids = {}
        for curve, *_ in space.distinct_curves if self.ids else ():
            ids[curve.id] = [self.id_of(curve)]
            ids[curve.landscape_id] = [self._firsts.get(_landscape(curve), curve.landscape_id)]
            if curve.study_id and (study_id := self.study_id_of(curve)):
                ids[curve.study_id] = [study_id]
        return manifest.renamed(ids)

    def renamed(self, manifest: Manifest) -> Manifest:
        return manifest.renamed({old: [new] for old, new in self.ids.items() if old != new})

    def rows_for(self, manifest: Manifest, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The rows that a `renamed` sweep can use, copies included, under their pools' ids.

        Each keeps its `stored_id`, and `target_loss` is its task's own target if that is known.
        """
        rows = rows.with_columns(stored_id="curve_id")
        if all(self.ids[it.id] == it.id and it.target is None for it in self.stored.values()):
            return rows
        planned, changes = {*manifest.curve_ids, *manifest.study_ids}, []
        for it in self.stored.values():
            curve_id, study_id = self.ids[it.id], self.ids.get(it.row["study_id"])
            key = study_id if it.is_round else curve_id
            # Older manifests list no targets, and name only curves that ran with theirs.
            listed = manifest.targets is not None and key in planned
            targets = [target for target, _ in manifest.targets_of(key)] if listed else []
            if None not in targets or it.target is None or it.usual_target():
                changes.append((it.id, curve_id, study_id, *retargeting(it, None)))
        schema = dict.fromkeys(("stored_id", "curve_id", "study_id"), pl.String) | RETARGETING
        frame = pl.LazyFrame(changes, schema, orient="row")
        joined = rows.drop("curve_id", "study_id").join(
            frame, on="stored_id", maintain_order="left"
        )
        return joined.with_columns(NEW_TARGET).drop(*RETARGETING)

    def counted_once(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Keep one of `rows_for`'s rows for each curve, lr and seed."""
        if len(self.pools) == len(self.stored):
            return rows
        return rows.sort(pl.col("status") == "failed", "written_at", "trial_id").filter(IS_FIRST)


IS_FIRST = pl.struct("curve_id", "lr", "seed", "setting").is_first_distinct()
# A row's new target is a share of its baseline plus a constant. With neither, it keeps its own.
RETARGETING = {"target_share": pl.Float64, "target_constant": pl.Float64}
NEW_TARGET = pl.coalesce(
    pl.col("target_share") * pl.col("baseline_loss") + pl.col("target_constant"), "target_loss"
).alias("target_loss")


def retargeting(curve: Stored, target: float | None) -> tuple[float | None, float | None]:
    """How to measure a stored curve against this target. None stands for its task's own."""
    if target == curve.target:
        return None, None
    return (0.0, target) if target is not None else curve.usual_target() or (None, None)


def _landscape(curve: Curve) -> Hashable:
    return curve.training_key, curve.study.rounds if curve.study and curve.round is None else None


def _read(curves: pl.DataFrame) -> dict[str, Stored]:
    # The curves of a landscape share their options, so each set is read once.
    known: dict[Hashable, tuple[dict[str, Any], str]] = {}
    stored: dict[str, Stored] = {}
    for row in curves.iter_rows(named=True):
        if (described := (row["landscape_id"], row["options"])) not in known:
            options, key = json.loads(row["options"]), row["landscape_id"]
            if row["role"] != "import":
                key = training_key([row[name] for name in NAMES], options)
            known[described] = options, key
        stored.setdefault(row["curve_id"], Stored(row, *known[described]))
    return stored


def _study_ids(curves: Iterable[Stored]) -> dict[Any, str]:
    """Copies of a study are one only if they tried the same settings, which their ids seed."""
    studies: dict[str, list[Stored]] = defaultdict(list)
    for curve in curves:
        if curve.row["study_id"]:
            studies[curve.row["study_id"]].append(curve)
    groups: dict[Hashable, list[tuple[list[str], dict[Hashable, Any]]]] = defaultdict(list)
    for study_id, own in sorted(studies.items(), key=lambda it: all(c.is_round for c in it[1])):
        settings = {curve.place: curve.setting for curve in own}
        alike = groups[own[0].key, own[0].row["memory"]]
        for members, tried in alike:
            if all(tried.get(place, setting) == setting for place, setting in settings.items()):
                members.append(study_id)
                tried |= settings
                break
        else:
            alike.append(([study_id], settings))
    age = {study_id: index for index, study_id in enumerate(studies)}
    return {
        study_id: min(members, key=age.__getitem__)
        for alike in groups.values()
        for members, _ in alike
        for study_id in members
    }
