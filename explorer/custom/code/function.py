"""A user's training function as a component. It fills the architecture's place in a curve."""

import os
from typing import Any, ClassVar

from pydantic import Field

from explorer.catalog import Architecture, Component, Optimizer, Task, Training
from explorer.catalog.inert import FUNCTION
from explorer.custom.code.options import Code, Custom, Parameter, listed

# The keys of a function's `config` that Explorer fills in.
SUPPLIED = ("lr", "seed", "memory", "device")


class TrainFunction(Custom, Architecture):
    """Its arguments are the keys of `config`."""

    key, needs_preflight = FUNCTION, False
    shared: ClassVar[tuple[str, ...]] = ()

    # It runs here, on each node that has such a folder, so that its relative paths work.
    folder: str = Field(default_factory=os.getcwd)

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

    def config(self, lr: float, seed: int, memory: float | None, device: str) -> dict[str, Any]:
        whole = int(memory) if memory is not None and float(memory).is_integer() else memory
        given = {name: listed(value) for name, value in self.arguments}
        return given | dict(zip(SUPPLIED, (lr, seed, whole, device), strict=True))


class _Absent(Component):
    """A part of a curve that the function provides for itself, and that has no columns."""

    def columns(self) -> dict[str, Any]:
        return {}


class NoTask(_Absent, Task):
    name = "train"
    whole_memory, shortest_memory = False, 0


class NoTaskOrMemory(NoTask):
    uses_memory = False


class NoOptimizer(_Absent, Optimizer):
    name = ""


class NoTraining(_Absent, Training):
    pass
