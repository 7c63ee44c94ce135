"""An executor takes packs from the dispatcher, has them trained, and returns their rows."""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, Self

from explorer.errors import InputError, suggest
from explorer.execution.resources import Resources

if TYPE_CHECKING:
    from explorer.execution.dispatch import Dispatcher

EXECUTORS = {"ray": "ray_tune.executor:RayExecutor", "local": "local:LocalExecutor"}


class Executor(Protocol):
    """Building one checks the options and is quick. Entering it starts whatever it needs."""

    def check(self) -> bool:
        """Raise `InputError` if it cannot run. Return False if only entering it can tell."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *error: object) -> object: ...

    def run(self, dispatcher: "Dispatcher", files: Mapping[str, bytes]) -> None:
        """Return once the dispatcher has no work left. `files` are the user's data and code."""


def choose_executor(name: str, resources: Resources, address: str | None) -> Executor:
    if name not in EXECUTORS:
        raise InputError(f"There is no --executor {name!r}. {suggest(name, EXECUTORS)}")
    return pkgutil.resolve_name(f"explorer.execution.{EXECUTORS[name]}")(resources, address)
