"""A checked search space: the axes whose product is the trials to run."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from explorer.catalog import Architecture, FileTask, Optimizer, Task, Training, corpus
from explorer.catalog.hybrid import Hybrid
from explorer.custom.code.options import Code, Custom, own_parts
from explorer.custom.code.script import Script
from explorer.space.adaptive import Refinement, Study, Tuning
from explorer.space.exclusions import Rule, is_excluded
from explorer.space.seeds import MoreSeeds
from explorer.space.trial import Curve
from explorer.text.words import counted


@dataclass(frozen=True)
class SearchSpace:
    name: str
    tasks: tuple[Task, ...]
    memories: tuple[float, ...]
    architectures: tuple[Architecture, ...]
    # Each optimizer with its study, or with None if it is not tuned.
    optimizers: tuple[tuple[Optimizer, Study | None], ...]
    trainings: tuple[Training, ...]
    lrs: tuple[float, ...]
    seeds: tuple[int, ...]
    # Pairs of a probe's name and a stage.
    probes: tuple[tuple[str, str], ...]
    refine: Refinement | None
    tune: Tuning | None
    # If it is given, `seeds` has only the first `min` seeds.
    more_seeds: MoreSeeds | None
    # The column that the sweep's own results and report run along, in memory's place.
    against: str | None
    # The search space as plain data, overrides applied: enough to run it again.
    declared: dict[str, Any]
    # The folder that the search space's paths are relative to.
    folder: Path
    file: Path | None = None
    # The users' data files and code, by content hash. They travel to workers through Ray.
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    exclusions: tuple[Rule, ...] = ()

    @property
    def has_scripts(self) -> bool:
        return isinstance(self.architectures[0], Script)

    @property
    def has_paths(self) -> bool:
        """Whether it names a file of the user's, and so needs its `folder`."""
        paths = {task.path for task in self.tasks if isinstance(task, FileTask)}
        return bool(self.codes or paths - {corpus.NAME})

    @property
    def codes(self) -> list[Code]:
        """The user's own code that it names."""
        entries = *self.tasks, *self.architectures, *(optimizer for optimizer, _ in self.optimizers)
        return list(dict.fromkeys(part.user_code for part in own_parts(*entries)))

    def in_editions(self, editions: Mapping[str, int]) -> "SearchSpace":
        """`editions` has a number for the hash of each of `codes`."""

        def renewed(part: Any) -> Any:
            if isinstance(part, Hybrid):
                return part.with_options({"items": tuple(map(renewed, part.items))})
            if not isinstance(part, Custom):
                return part
            code = part.user_code._replace(edition=editions[part.user_code.hash])
            return part.model_copy(update={"user_code": code})

        return replace(
            self,
            tasks=tuple(map(renewed, self.tasks)),
            architectures=tuple(map(renewed, self.architectures)),
            optimizers=tuple((renewed(optimizer), study) for optimizer, study in self.optimizers),
        )

    def curves(self) -> Iterator[Curve]:
        for task in self.tasks:
            memories = self.memories if task.uses_memory else (None,)
            for memory, architecture, (optimizer, study), training in itertools.product(
                memories, self.architectures, self.optimizers, self.trainings
            ):
                if not is_excluded(
                    self.exclusions, memory, task, architecture, optimizer, training
                ):
                    yield Curve(task, memory, architecture, optimizer, training, study)

    @cached_property
    def distinct_curves(self) -> list[list[Curve]]:
        """Group the curves that would give the same results. Only the first of a group is trained.

        A curve with the task's default target comes first, since only training computes that value.
        """
        groups: dict[Hashable, list[Curve]] = {}
        for curve in self.curves():
            groups.setdefault((curve.training_key, curve.memory), []).append(curve)
        return [sorted(group, key=lambda c: c.task.target is not None) for group in groups.values()]

    def notes(self) -> list[str]:
        """Return warnings about trials that are valid but will not show what the user expects."""
        return [*self._unsolvable(), *self._repeated(), *self._unopposed(), *self._idle_rules()]

    def _idle_rules(self) -> list[str]:
        whole = replace(self, exclusions=())
        return [
            f"exclude[{index}] matches no curve, so it leaves nothing out."
            for index, rule in enumerate(self.exclusions)
            if not any(is_excluded([rule], own.memory, *own.components) for own in whole.curves())
        ]

    def _unopposed(self) -> list[str]:
        methods = len(self.architectures) * len(self.optimizers) * len(self.trainings)
        if not (self.more_seeds and self.more_seeds.stop_early and methods == 1):
            return []
        return [
            "Seeds are added to settle a comparison, and there is only one method here, so it gets "
            f"{self.more_seeds.min} seeds."
        ]

    def _repeated(self) -> list[str]:
        count, names = 0, set[str]()
        for group in (group for group in self.distinct_curves if len(group) > 1):
            firsts: dict[float | None, Curve] = {}
            for curve in group:
                if (first := firsts.setdefault(curve.task.target, curve)) is not curve:
                    count += 1
                    names |= {name for name, _ in curve.options().items() - first.options().items()}
        if not count:
            return []
        listed = ", ".join(name.replace("_", ".", 1) for name in sorted(names))
        return [
            f"Left out {counted(count, 'curve')} that would only repeat another: the values of "
            f"{listed} give the same result there."
        ]

    def _unsolvable(self) -> list[str]:
        linear = sorted({entry.name for entry in self.architectures if entry.is_linear})
        hard = sorted({task.name for task in self.tasks if not task.linearly_solvable})
        if not (linear and hard):
            return []
        return [
            f"One layer of {', '.join(linear)} is a linear map, which cannot solve "
            f"{', '.join(hard)} at any lr. Set layers: 2 for a model that can."
        ]
