"""The Ray that a sweep runs on: this process's, a cluster's, or one of its own."""

import gc
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import ray

from explorer.sweeps.janitor import scratch_folder
from explorer.sweeps.joining import joined_ray
from explorer.sweeps.local_ray import local_ray


@contextmanager
def connected(address: str | None) -> Iterator[Path]:
    """Yield a scratch folder. A Ray that this process already has is used, and left running."""
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        if not ray.is_initialized():
            if threading.current_thread() is threading.main_thread():
                # A scheduler's SIGTERM should act as Ctrl-C does, even while Ray starts.
                before = signal.signal(signal.SIGTERM, signal.default_int_handler)
                stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
            with (
                _interrupts_held(),
                # Ray's own handlers would print a C++ stack, and abort.
                patch("ray._private.utils.set_sigterm_handler"),
                patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
                # Ray would log the command line, and a store's URI in it may hold credentials.
                patch("ray._private.utils.get_entrypoint_name", return_value="explorer sweep"),
            ):
                stack.enter_context(joined_ray(address) if address else local_ray(scratch))
            # Tune's resource manager calls Ray when it is freed, so it must go while Ray is up.
            stack.callback(gc.collect)
        yield scratch


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A half-started Ray crashes on the way out, so a first interrupt waits for it to start."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        if held[1:]:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                stack.callback(signal.signal, number, signal.signal(number, hold) or signal.SIG_DFL)
        yield
    if held:
        raise KeyboardInterrupt
