"""Curves and trials, and the ids that let a store recognise them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from explorer.catalog import Architecture, Component, Optimizer, Task, Training
from explorer.catalog.component import SettingError
from explorer.catalog.inert import effective_options
from explorer.catalog.tasks import TeacherStudent
from explorer.catalog.values import TUNED
from explorer.custom.code.options import Custom, own_parts
from explorer.custom.code.script import Script, settings_of
from explorer.space.adaptive import Study


def digest(value: Any) -> str:
    """Hash a value's canonical JSON to 80 bits."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def training_key(names: Sequence[str], options: Mapping[str, Any]) -> str:
    """Return a key that is equal for landscapes whose differences cannot affect a result.

    The key is never stored, so new rules change no id. A study and its rounds have the same key.
    """
    effective = effective_options(names, options)
    effective.pop("optimizer_tuning_rounds", None)
    return digest([names, effective])


# A cache by landscape id, since a search space has far fewer landscapes than curves.
_training_keys: dict[str, str] = {}


@dataclass(frozen=True)
class Curve:
    """Everything about a trial but its lr and seed."""

    task: Task
    memory: float | None
    architecture: Architecture
    optimizer: Optimizer
    training: Training
    # For a tuned optimizer: its study, and the round of tuning, which is None for the winner.
    study: Study | None = None
    round: int | None = None
    # When probing the stored trials of an equivalent curve, the id that they are stored under.
    stored_as: str | None = None

    @property
    def components(self) -> tuple[Component, ...]:
        return self.task, self.architecture, self.optimizer, self.training

    @property
    def script(self) -> Script | None:
        """The user's function or command, if that does the training."""
        return self.architecture if isinstance(self.architecture, Script) else None

    @property
    def own_parts(self) -> list[Custom]:
        return own_parts(*self.components)

    @cached_property
    def landscape_id(self) -> str:
        if self.study is None or self.round is not None:
            return digest(self._identity())
        return digest(self._identity() | {"rounds": self.study.rounds})

    @cached_property
    def id(self) -> str:
        if self.stored_as is not None:
            return self.stored_as
        if self.round is not None:
            return digest({"study": self.study_id, "round": self.round})
        return digest({"landscape": self.landscape_id, "memory": self._memory})

    @cached_property
    def study_id(self) -> str | None:
        """The id that a tuned curve shares with its rounds of tuning."""
        return digest(self._identity() | {"memory": self._memory}) if self.study else None

    @property
    def training_key(self) -> str:
        if self.landscape_id not in _training_keys:
            names = [component.name for component in (self.task, self.architecture, self.optimizer)]
            _training_keys[self.landscape_id] = training_key(names, self.options())
        return _training_keys[self.landscape_id]

    @property
    def _memory(self) -> float | None:
        return None if self.memory is None else float(self.memory)

    def _identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {
            component.kind: component.identity() for component in self.components
        }
        if self.study:
            for name in self.study.names:
                identity["optimizer"]["options"].pop(name, None)
            identity["study"] = self.study.identity()
        return identity

    def in_round(self, number: int) -> "Curve":
        return replace(self, round=number)

    def tuned_to(self, setting: Mapping[str, Any]) -> "Curve":
        values = {name: self.optimizer.checked(name, value) for name, value in setting.items()}
        return replace(self, optimizer=self.optimizer.with_options(values))

    def shortened(self, shortest: int) -> "Curve | None":
        """The same curve on sequences of about half the length, if its task can pose those."""
        task, memory = self.task.at(self.memory or 0), (self.memory or 0) // 2
        if isinstance(task, TeacherStudent):
            length = task.length // 2
            shorter = replace(self, task=task.with_options({"length": length}))
            return shorter if length >= shortest else None
        try:
            task.check_memory(memory)
        except SettingError:
            return None
        return replace(self, memory=memory) if memory >= shortest else None

    def resolved(self) -> "Curve":
        """Return the curve with a number in place of every `auto`. Ids come from the original."""
        task = self.task.at(self.memory or 0)
        architecture = self.architecture.at(self.memory or 0, task)
        optimizer = self.optimizer.at(architecture)
        return replace(self, task=task, architecture=architecture, optimizer=optimizer)

    def options(self) -> dict[str, Any]:
        """Return every option and revision under its column's name, as `architecture_hidden`."""
        if self.study is None:
            return self._values()
        study = self.study
        plan = f"{study.sampler} for {study.objective} #{digest(study.identity())[:6]}"
        return (
            self._values()
            | {self.optimizer.column_name(name): TUNED for name in study.names}
            | {"optimizer_tuning": plan}
            | ({"optimizer_tuning_rounds": study.rounds} if self.round is None else {})
        )

    def automatic_options(self) -> dict[str, Any]:
        """Return the value that each `auto` or `tuned` option takes on this curve."""
        declared = self.options()
        values = self.resolved()._values()
        return {name: value for name, value in values.items() if value != declared[name]}

    def _values(self) -> dict[str, Any]:
        return {
            name: value
            for component in self.components
            for name, value in component.columns().items()
        }


@dataclass(frozen=True)
class ProbeRequest:
    """The probes to measure on a trial, and whether its result is needed too."""

    # Pairs of a probe's name and a stage.
    probes: tuple[tuple[str, str], ...] = ()
    # Whether the store has the result already, and lacks only these probes.
    stored: bool = False

    @property
    def needs_training(self) -> bool:
        return not self.stored or any(stage == "end" for _, stage in self.probes)


@dataclass(frozen=True)
class Trial:
    """One training run: a curve's settings at one lr and one seed."""

    curve: Curve
    lr: float
    seed: int
    probe_request: ProbeRequest = ProbeRequest()
    # The round that asked for it, and whether that was one of "refine" or of more "seeds".
    round: int | None = None
    added_by: str = "refine"

    @property
    def role(self) -> str:
        if self.round is not None:
            return self.added_by
        if self.curve.study is None:
            return "grid"
        return "confirm" if self.curve.round is None else "tune"

    def config(self, device: str) -> dict[str, Any]:
        """What its script is given."""
        script, tuned, memory = self.curve.script, self.curve.optimizer, self.curve.memory
        assert script
        return settings_of(script, tuned, lr=self.lr, seed=self.seed, memory=memory, device=device)

    @property
    def id(self) -> str:
        return digest({"curve": self.curve.id, "lr": float(self.lr), "seed": self.seed})
