"""An executor takes packs from the dispatcher, has them trained, and returns their rows."""

import pkgutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from explorer.errors import InputError, suggest
from explorer.execution.resources import Resources

if TYPE_CHECKING:
    from explorer.execution.dispatch import Dispatcher

Dispatching = AbstractContextManager["Dispatcher"]
EXECUTORS = {"ray": "ray_tune.executor:RayExecutor", "local": "local:LocalExecutor"}


class Executor(Protocol):
    def run(
        self, accept: Callable[[], None], work: Dispatching, files: Mapping[str, bytes]
    ) -> None:
        """Train every pack that the dispatcher hands out.

        Call `accept`, the first write to the store, once no `InputError` can follow. Then enter
        `work` to get the dispatcher. `files` holds the user's data and code.
        """


def choose_executor(name: str, resources: Resources, address: str | None) -> Executor:
    """Build an executor. This only checks the options, so it is quick."""
    if name not in EXECUTORS:
        raise InputError(f"There is no --executor {name!r}. {suggest(name, EXECUTORS)}")
    return pkgutil.resolve_name(f"explorer.execution.{EXECUTORS[name]}")(resources, address)
