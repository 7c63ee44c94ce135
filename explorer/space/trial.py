"""Curves and trials, and the ids that let a store recognise them."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from explorer.catalog import Architecture, Component, Optimizer, Task, Training


def digest(value: Any) -> str:
    """Hash a value's canonical JSON to 80 bits."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Curve:
    """Everything about a trial but its lr and seed."""

    task: Task
    memory: float | None
    architecture: Architecture
    optimizer: Optimizer
    training: Training

    @property
    def components(self) -> tuple[Component, ...]:
        return self.task, self.architecture, self.optimizer, self.training

    @cached_property
    def landscape_id(self) -> str:
        return digest({component.kind: component.identity() for component in self.components})

    @cached_property
    def id(self) -> str:
        memory = None if self.memory is None else float(self.memory)
        return digest({"landscape": self.landscape_id, "memory": memory})

    def resolved(self) -> "Curve":
        """Return the curve with a number in place of every `auto`. Ids come from the original."""
        task = self.task.at(self.memory or 0)
        architecture = self.architecture.at(self.memory or 0, task)
        optimizer = self.optimizer.at(architecture)
        return replace(self, task=task, architecture=architecture, optimizer=optimizer)

    def options(self) -> dict[str, Any]:
        """Return every option and revision under its column's name, as `architecture_hidden`."""
        return {
            f"{component.kind}_{name}": value
            for component in self.components
            for name, value in (*component, ("revision", component.revision))
            if name != "label"
        }

    def automatic_options(self) -> dict[str, Any]:
        """Return the value that each `auto` option takes on this curve."""
        values = self.resolved().options()
        declared = self.options()
        return {name: value for name, value in values.items() if value != declared[name]}


@dataclass(frozen=True)
class Errand:
    """What is wanted of a trial besides, or instead of, its result."""

    # Pairs of a probe's name and a stage.
    probes: tuple[tuple[str, str], ...] = ()
    # Whether the store has the result already, and lacks only these probes.
    stored: bool = False

    @property
    def needs_training(self) -> bool:
        return not self.stored or any(stage == "end" for _, stage in self.probes)


@dataclass(frozen=True)
class Trial:
    """One training."""

    curve: Curve
    lr: float
    seed: int
    errand: Errand = Errand()

    @property
    def id(self) -> str:
        return digest({"curve": self.curve.id, "lr": float(self.lr), "seed": self.seed})
