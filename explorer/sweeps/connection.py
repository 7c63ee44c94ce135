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
            on_terminate = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
            # Ray would log the command line, and a store's URI in it may hold credentials.
            with patch("ray._private.utils.get_entrypoint_name", return_value="explorer sweep"):
                stack.enter_context(joined_ray(address) if address else local_ray(scratch))
            # Tune's resource manager calls Ray when it is freed, so it must go while Ray is up.
            stack.callback(gc.collect)
            if threading.current_thread() is threading.main_thread():
                # Ray's handler prints a C++ stack. A scheduler's SIGTERM should act as Ctrl-C does.
                signal.signal(signal.SIGTERM, signal.default_int_handler)
                stack.callback(signal.signal, signal.SIGTERM, on_terminate)
        yield scratch
