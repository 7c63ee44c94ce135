"""Copies: curves with different ids that train identically, as with two values of `log_every`.

A stored row keeps the ids that it was written with. When a store is read, the copies of a curve
are gathered into a pool, which takes the ids of the copy that was stored first.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from explorer.analysis.trials.settings import NAMES
from explorer.catalog import CATALOG
from explorer.catalog.values import TUNED
from explorer.space import Curve, SearchSpace
from explorer.space.trial import training_key
from explorer.store import Manifest


@dataclass(frozen=True, eq=False)
class StoredCurve:
    """A stored curve. `row` is its row of `Store.curves`."""

    row: dict[str, Any]
    options: dict[str, Any]
    training_key: str

    @property
    def id(self) -> str:
        return str(self.row["curve_id"])

    @property
    def study_id(self) -> Any:
        return self.row["study_id"]

    @property
    def target(self) -> float | None:
        """An import has no target, even if one of its own columns has this name."""
        return None if self.row["role"] == "import" else self.options.get("task_target")

    @property
    def is_round(self) -> bool:
        return bool(self.row["role"] == "tune")

    @property
    def landscape(self) -> Hashable:
        return self.training_key, self.options.get("optimizer_tuning_rounds")

    @property
    def copy_key(self) -> Hashable:
        """A key that is equal for this curve and all of its copies."""
        return self.landscape, self.row["memory"], self.row["round"] if self.is_round else None

    @cached_property
    def setting(self) -> dict[str, Any]:
        """The values that tuning chose for this curve."""
        return {
            name.removeprefix("optimizer_"): value
            for name, value in json.loads(self.row["resolved"]).items()
            if self.options.get(name) == TUNED
        }

    def usual_target(self) -> tuple[float, float] | None:
        """The default target as (share of the baseline, constant), or None for a user's task."""
        entry: Any = CATALOG["task"].get(self.row["task"])
        if entry is None or "task_code" in self.options:
            return None
        given = {name.removeprefix("task_"): value for name, value in self.options.items()}
        return entry.model_construct(**given).usual_target


class Copies:
    """Stored curves, grouped into pools of copies."""

    def __init__(self, curves: pl.DataFrame) -> None:
        self.schema = curves.schema
        self.stored = _read(curves.sort("written_at", "curve_id"))
        # Maps the id of each stored curve, landscape and study to the id of its first copy.
        self.ids = _study_ids(self.stored.values())
        self.pools: dict[str, list[StoredCurve]] = defaultdict(list)
        self._firsts: dict[Hashable, str] = {}
        self._studies: dict[Hashable, str] = {}
        for stored in self.stored.values():
            landscape_id, study_id = stored.row["landscape_id"], self.ids.get(stored.study_id)
            self.ids[landscape_id] = self._firsts.setdefault(stored.landscape, landscape_id)
            self.ids[stored.id] = self._firsts.setdefault((stored.copy_key, study_id), stored.id)
            self.pools[self.ids[stored.id]].append(stored)
            if study_id:
                self._studies.setdefault((stored.training_key, stored.row["memory"]), study_id)

    def id_of(self, curve: Curve) -> str:
        """The id of this curve's pool, or the curve's own id if no copy is stored."""
        if curve.id in self.ids or not self.ids:
            return self.ids.get(curve.id, curve.id)
        copy_key = _landscape(curve), curve.memory, curve.round
        return self._firsts.get((copy_key, self.study_id_of(curve)), curve.id)

    def study_id_of(self, curve: Curve) -> str | None:
        if curve.study_id is None:
            return None
        stored = self._studies.get((curve.training_key, curve.memory), curve.study_id)
        return self.ids.get(curve.study_id, stored)

    def pool_of(self, curve: Curve) -> list[StoredCurve]:
        return self.pools.get(self.id_of(curve), [])

    def adopted(self, manifest: Manifest, space: SearchSpace) -> Manifest:
        """Return a new sweep's manifest, with each curve's id replaced by that of its pool."""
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

        `stored_id` is the id that a row was written with. `target_loss` is set to the task's
        default target wherever that is known.
        """
        rows = rows.with_columns(stored_id="curve_id")
        if all(
            self.ids[stored.id] == stored.id and stored.target is None
            for stored in self.stored.values()
        ):
            return rows
        planned, changes = {*manifest.curve_ids, *manifest.study_ids}, []
        for stored in self.stored.values():
            curve_id, study_id = self.ids[stored.id], self.ids.get(stored.study_id)
            key = study_id if stored.is_round else curve_id
            # A sweep that wants the default target of a user's task needs trials that ran with it.
            targets = [target for target, _ in manifest.targets_of(key)] if key in planned else []
            if None not in targets or stored.target is None or stored.usual_target():
                changes.append((stored.id, curve_id, study_id, *retargeting(stored, None)))
        schema = dict.fromkeys(("stored_id", "curve_id", "study_id"), pl.String) | RETARGETING
        frame = pl.LazyFrame(changes, schema, orient="row")
        joined = rows.drop("curve_id", "study_id").join(
            frame, on="stored_id", maintain_order="left"
        )
        return joined.with_columns(NEW_TARGET).drop(*RETARGETING)

    def counted_once(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Of the rows that `rows_for` returns, keep the first for each curve, lr and seed."""
        if len(self.pools) == len(self.stored):
            return rows
        return rows.sort(pl.col("status") == "failed", "written_at", "trial_id").filter(IS_FIRST)


# An imported random search may have drawn one lr twice.
_IMPORTED_ID = pl.when(pl.col("role") == "import").then("trial_id")
IS_FIRST = pl.struct("curve_id", "lr", "seed", _IMPORTED_ID).is_first_distinct()
# A row's new target is share·baseline + constant. If both are null, the row keeps its target.
RETARGETING = {"target_share": pl.Float64, "target_constant": pl.Float64}
NEW_TARGET = pl.coalesce(
    pl.col("target_share") * pl.col("baseline_loss") + pl.col("target_constant"), "target_loss"
).alias("target_loss")


def retargeting(curve: StoredCurve, target: float | None) -> tuple[float | None, float | None]:
    """The share and constant that give a curve this target. None means the task's default."""
    if target == curve.target:
        return None, None
    return (0.0, target) if target is not None else curve.usual_target() or (None, None)


def _landscape(curve: Curve) -> Hashable:
    return curve.training_key, curve.study.rounds if curve.study and curve.round is None else None


def _read(curves: pl.DataFrame) -> dict[str, StoredCurve]:
    # The curves of a landscape share their options, so each set is read once.
    known: dict[Hashable, tuple[dict[str, Any], str]] = {}
    stored: dict[str, StoredCurve] = {}
    for row in curves.iter_rows(named=True):
        if (described := (row["landscape_id"], row["options"])) not in known:
            options, key = json.loads(row["options"]), row["landscape_id"]
            if row["role"] != "import":
                key = training_key([row[name] for name in NAMES], options)
            known[described] = options, key
        stored.setdefault(row["curve_id"], StoredCurve(row, *known[described]))
    return stored


def _study_ids(curves: Iterable[StoredCurve]) -> dict[Any, str]:
    """Map each tuning study to the oldest copy of it that tried the same settings.

    Two copies may have tried different settings, as when one was run by an earlier release.
    """
    studies: dict[str, list[StoredCurve]] = defaultdict(list)
    for curve in curves:
        if curve.study_id:
            studies[curve.study_id].append(curve)
    groups: dict[Hashable, list[tuple[list[str], dict[Hashable, Any]]]] = defaultdict(list)
    for study_id, own in sorted(studies.items(), key=lambda pair: all(c.is_round for c in pair[1])):
        settings = {curve.copy_key: curve.setting for curve in own}
        alike = groups[own[0].training_key, own[0].row["memory"]]
        for members, tried in alike:
            if all(tried.get(key, setting) == setting for key, setting in settings.items()):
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
