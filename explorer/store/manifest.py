"""The record of one sweep: what was asked for, and with which versions."""

import platform
from datetime import UTC, datetime
from importlib import metadata
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

from explorer.catalog import Component
from explorer.space import SearchSpace
from explorer.space.trial import digest
from explorer.store.schema import FORMAT
from explorer.version import __version__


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
    # The grid is the product of these three.
    curve_ids: list[str]
    lrs: list[float]
    seeds: list[int]
    # Labels are not in trial ids, so they live here and can change with no retraining.
    labels: dict[str, Labelled]

    @classmethod
    def of(cls, space: SearchSpace) -> "Manifest":
        curve_ids, labels = [], {}
        for curve in space.curves():
            curve_ids.append(curve.id)
            if curve.landscape_id not in labels:
                labels[curve.landscape_id] = Labelled(**_labels(curve.components))
        return cls(
            sweep_id=digest([space.name, sorted(curve_ids), space.lrs, space.seeds]),
            name=space.name,
            written_at=datetime.now(UTC),
            versions=installed_versions(),
            source=space.declared,
            curve_ids=curve_ids,
            lrs=list(space.lrs),
            seeds=list(space.seeds),
            labels=labels,
        )

    @property
    def planned(self) -> int:
        return len(self.curve_ids) * len(self.lrs) * len(self.seeds)

    def covers(self) -> pl.Expr:
        """Whether a row of `trials` is in this sweep's grid, whichever sweep first ran it."""
        return (
            pl.col("curve_id").is_in(self.curve_ids)
            & pl.col("lr").is_in(self.lrs)
            & pl.col("seed").is_in(self.seeds)
        )


def _labels(components: tuple[Component, ...]) -> dict[str, str | None]:
    return {component.kind: component.label for component in components}


def installed_versions() -> dict[str, str]:
    """The versions that can change a trial's numbers."""
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "numba")}
    return {"explorer": __version__, "python": platform.python_version(), **libraries}
