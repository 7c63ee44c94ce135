"""A user's training function or command as a component, in the architecture's place in a curve."""

import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from explorer.catalog import Architecture, Component, Optimizer, Task, Training
from explorer.catalog.inert import COMMAND, FUNCTION
from explorer.custom.code.options import Code, Custom, Parameter, listed, typed

# The values that Explorer gives to every script. A command may also name `folder`.
SUPPLIED = ("lr", "seed", "memory", "device")
# `{name}`, or a doubled brace, which stands for one. `${name}` belongs to Hydra or to a shell.
PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([^\W\d][\w.+/-]*)\}")


class Script(Custom, Architecture):
    """Its arguments are the keys of `config`. It runs in the folder `user_code.root`."""

    needs_preflight = False
    shared: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def option_names(cls) -> list[str]:
        return []

    @classmethod
    def settable(cls, code: Code) -> dict[str, Parameter]:
        return {}

    def argument(self, name: str, value: Any) -> Any:
        return value

    def column_name(self, option: str) -> str:
        return f"config_{option}"

    def columns(self) -> dict[str, Any]:
        return super().columns() | {"architecture_code_role": self.key}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"role": self.key}


class TrainFunction(Script):
    key = FUNCTION


class Command(Script):
    """What is sent to workers for it is JSON: its `words`, and the names to `read`."""

    key = COMMAND


def filled_in(word: str, values: Mapping[str, Any]) -> str:
    def text(match: re.Match[str]) -> str:
        value = values[match[2]] if match[2] else f"{{{match[1]}}}"
        return json.dumps(value, separators=(",", ":")) if isinstance(value, list) else str(value)

    return PLACEHOLDER.sub(text, word)


class _Absent(Component):
    """A part of a curve that the script provides for itself, and that has no columns."""

    def columns(self) -> dict[str, Any]:
        return {}


class NoTask(_Absent, Task):
    name = "train"
    whole_memory, shortest_memory = False, 0


class NoTaskOrMemory(NoTask):
    uses_memory = False


class NoTraining(_Absent, Training):
    pass


class TunedSettings(Optimizer):
    """The settings of a script that `tune` chooses, in the place of an optimizer's."""

    name = ""

    chosen: tuple[tuple[str, Any], ...] = ()

    def takes(self, option: str) -> bool:
        return True

    def is_set(self, name: str) -> bool:
        return False

    def checked(self, option: str, value: Any) -> Any:
        return typed(value, is_text=False)

    def with_options(self, options: dict[str, Any]) -> Self:
        return self.model_copy(update={"chosen": tuple(sorted(options.items()))})

    def columns(self) -> dict[str, Any]:
        return {self.column_name(name): value for name, value in self.chosen}

    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "options": {}}


def settings_of(script: Script, tuned: Optimizer, **supplied: Any) -> dict[str, Any]:
    """What a function gets as `config`, and a command's line is filled in with."""
    assert isinstance(tuned, TunedSettings)
    memory = supplied["memory"]
    whole = int(memory) if memory is not None and float(memory).is_integer() else memory
    given = {name: listed(value) for name, value in (*script.arguments, *tuned.chosen)}
    return given | supplied | {"memory": whole}
