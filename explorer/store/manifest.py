"""The record of one sweep: what was asked for, and with which versions."""

import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

from explorer.space import SearchSpace
from explorer.space.adaptive import Refinement, Tuning
from explorer.space.seeds import MoreSeeds
from explorer.space.trial import digest
from explorer.store.schema import FORMAT
from explorer.version import __version__

Target = tuple[float | None, str | None]


class Labelled(BaseModel):
    """The labels that a search space gave to one landscape's components."""

    task: str | None = None
    architecture: str | None = None
    optimizer: str | None = None
    training: str | None = None


class Manifest(BaseModel):
    """Written before the sweep's first trial. Running the same sweep again replaces it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = FORMAT
    sweep_id: str
    name: str
    kind: Literal["sweep", "import"] = "sweep"
    direction: Literal["minimize", "maximize"] = "minimize"
    written_at: datetime
    versions: dict[str, str]
    # The search space as plain data, or the source of an import.
    source: dict[str, Any]
    # The folder that the search space's file paths are relative to, if it has any.
    folder: str | None = None
    # The grid is the product of these three.
    curve_ids: list[str]
    lrs: list[float] = []
    seeds: list[int] = []
    # Labels are not in trial ids, so they live here and can change with no retraining.
    labels: dict[str, Labelled] = {}
    refine: Refinement | None = None
    # The lrs that refinement added, by curve. They are filled in when the sweep ends.
    refined: dict[str, list[float]] = {}
    tune: Tuning | None = None
    study_ids: list[str] = []
    # If it is given, `seeds` has only the first seeds. `versus_ids` are the curves it singles out.
    more_seeds: MoreSeeds | None = None
    versus_ids: list[str] = []
    # While refinement or more seeds may add trials, the most that the sweep can come to.
    most_trials: int = 0
    # The (target, task label) pairs of each curve and study. No entry means the task's default.
    # They are kept here because a trial may be shared between sweeps with different targets.
    targets: dict[str, list[Target]] = {}
    # An import's lr bins in a decade, by curve, with 0 for none. A later import's entry wins.
    bins: dict[str, float] = {}

    @classmethod
    def of(cls, space: SearchSpace) -> "Manifest":
        curve_ids, study_ids, labels = [], [], {}
        targets: dict[str, list[Target]] = {}
        for group in space.distinct_curves:
            curve = group[0]
            curve_ids.append(curve.id)
            study_ids += [curve.study_id] if curve.study_id else []
            if curve.landscape_id not in labels:
                labels[curve.landscape_id] = Labelled(
                    **{component.kind: component.label for component in curve.components}
                )
            own: dict[float | None, str | None] = {}
            for copy in group:
                own.setdefault(copy.task.target, copy.task.label)
            if list(own) != [None]:
                targets |= {key: list(own.items()) for key in (curve.id, curve.study_id) if key}
        declared = sorted(curve.id for group in space.distinct_curves for curve in group)
        grid = [space.name, declared, space.lrs, space.seeds]
        grid += [space.declared["refine"]] if space.refine else []
        grid += [space.declared["seeds"]] if space.more_seeds else []
        firsts, rules = (group[0] for group in space.distinct_curves), space.more_seeds
        return cls(
            sweep_id=digest(grid),
            name=space.name,
            written_at=datetime.now(UTC),
            versions=installed_versions(),
            source=space.declared,
            folder=str(space.folder) if space.has_paths else None,
            curve_ids=curve_ids,
            lrs=list(space.lrs),
            seeds=list(space.seeds),
            labels=labels,
            refine=space.refine,
            tune=space.tune,
            study_ids=study_ids,
            more_seeds=rules,
            versus_ids=[
                curve.id for curve in firsts if rules and rules.singles_out(*curve.components)
            ],
            targets=targets,
        )

    def targets_of(self, key: str | None, label: str | None = None) -> list[Target]:
        return self.targets.get(key or "", [(None, label)])

    def renamed(self, ids: Mapping[str, Sequence[str]]) -> "Manifest":
        """Replace each of these ids of a curve, a landscape or a study by one or more others."""

        def listed(keys: list[str]) -> list[str]:
            return list(dict.fromkeys(new for key in keys for new in ids.get(key, [key])))

        def keyed(values: Mapping[str, Any]) -> dict[str, Any]:
            """If several ids become one, the first keeps its value."""
            pairs = reversed(list(values.items()))
            return {new: value for key, value in pairs for new in ids.get(key, [key])}

        refined: dict[str, set[float]] = {}
        for key, lrs in self.refined.items():
            for new in ids.get(key, [key]):
                refined.setdefault(new, set()).update(lrs)
        return self.model_copy(
            update={
                "curve_ids": listed(self.curve_ids),
                "study_ids": listed(self.study_ids),
                "versus_ids": listed(self.versus_ids),
                "labels": keyed(self.labels),
                "refined": {key: sorted(lrs) for key, lrs in refined.items()},
                "targets": keyed(self.targets),
                "bins": keyed(self.bins),
            }
        )

    @property
    def planned(self) -> int:
        """The number of trials known before the sweep starts, which leaves out added ones."""
        rounds = len(self.study_ids) * self.tune.rounds * self.tune.seeds if self.tune else 0
        return (len(self.curve_ids) * len(self.seeds) + rounds) * len(self.lrs)

    # These are conditions on a row of `trials`, whichever sweep first ran it.

    def in_grid(self) -> pl.Expr:
        return self._in_curves(self.seeds) & pl.col("lr").is_in(self.lrs)

    def in_rounds(self) -> pl.Expr:
        if self.tune is None:
            return pl.lit(False)
        is_round = (pl.col("role") == "tune") & (pl.col("round") <= self.tune.rounds)
        return (is_round & pl.col("study_id").is_in(self.study_ids)).fill_null(False)

    def reported(self) -> pl.Expr:
        """Whether a trial is at an lr of the grid or of refinement, with a seed it may use."""
        is_tried = pl.col("lr").is_in(self.lrs)
        if self.refined:
            added = [{"curve_id": key, "lr": lr} for key, lrs in self.refined.items() for lr in lrs]
            is_tried |= pl.struct("curve_id", "lr").is_in(pl.Series(added).implode())
        seeds = list(range(self.more_seeds.max)) if self.more_seeds else self.seeds
        return self._in_curves(seeds) & is_tried

    def covers(self) -> pl.Expr:
        if self.kind == "import":
            return pl.col("curve_id").is_in(self.curve_ids)
        return self.reported() | self.in_rounds() | (pl.col("sweep_id") == self.sweep_id)

    def _in_curves(self, seeds: list[int]) -> pl.Expr:
        return pl.col("curve_id").is_in(self.curve_ids) & pl.col("seed").is_in(seeds)


def installed_versions() -> dict[str, str]:
    """The versions that can change a trial's numbers."""
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "numba")}
    return {"explorer": __version__, "python": platform.python_version(), **libraries}
