"""An executor takes packs from the dispatcher, has them trained, and returns their rows."""

import pkgutil
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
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

        `accept` writes to the store, so call it only after every check that may refuse the sweep.
        Then enter `work` to get the dispatcher. `files` holds the user's data and code.
        """


@contextmanager
def handling(handler: Callable[..., None], *numbers: signal.Signals) -> Iterator[None]:
    """Handle these signals for a while. Only the main thread can, so elsewhere nothing changes."""
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


def choose_executor(name: str, resources: Resources, address: str | None) -> Executor:
    """Build an executor. This only checks the options, so it is quick."""
    if name not in EXECUTORS:
        raise InputError(f"There is no --executor {name!r}. {suggest(name, EXECUTORS)}")
    return pkgutil.resolve_name(f"explorer.execution.{EXECUTORS[name]}")(resources, address)
