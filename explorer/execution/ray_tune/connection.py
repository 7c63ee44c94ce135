"""Connecting to Ray: reusing this process's connection, joining a cluster, or starting a Ray."""

import gc
import os
import signal
import site
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import loky
import ray

from explorer.errors import InputError
from explorer.execution.executor import handling
from explorer.execution.ray_tune import internals
from explorer.execution.ray_tune.address import check_reachable
from explorer.execution.ray_tune.scratch import scratch_folder
from explorer.machine import local_gpus

_OBJECT_STORE_BYTES = 1 << 30  # it holds the user's data files and rows in flight
# Without this, Ray before 2.56 hides the GPUs from a task that reserves none, and warns about it.
KEEP_GPUS_VISIBLE = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


@contextmanager
def connected(address: str | None) -> Iterator[Path]:
    """Yield a scratch folder. A Ray that this process already has is used, and left running."""
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        if not ray.is_initialized():
            # A scheduler's SIGTERM should act as Ctrl-C does, even while Ray starts.
            stack.enter_context(handling(signal.default_int_handler, signal.SIGTERM))
            with _interrupts_deferred(), internals.unobtrusive_start():
                if address is None:
                    stack.enter_context(internals.isolated())
                stack.callback(ray.shutdown)
                _join(address) if address else _start(scratch)
            # Tune's resource manager calls Ray when it is freed, so it must go while Ray is up.
            stack.callback(gc.collect)
        yield scratch


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Delay the first Ctrl-C until Ray has started, because a half-started Ray crashes on exit."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        if held[1:]:
            raise KeyboardInterrupt

    with handling(hold, signal.SIGINT, signal.SIGTERM):
        yield
    if held:
        raise KeyboardInterrupt


def _init(address: str, **options: Any) -> None:
    """Call `ray.init` quietly, and undo its changes to the environment."""
    with internals.environment(KEEP_GPUS_VISIBLE):
        ray.init(address, logging_level="ERROR", log_to_driver=False, **options)


def _start(scratch: Path) -> None:
    """Start a Ray that talks to nothing beyond this machine.

    A head node queries cloud metadata servers, even with usage statistics off, unless its home
    folder holds a cluster configuration. So Ray gets a temporary home with an empty configuration.
    """
    (home := scratch / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "HOME": str(home),
        "EXPLORER_REAL_HOME": os.path.expanduser("~"),  # noqa: PTH111 (there may be no home)
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    with internals.environment(settings):
        _init(
            "local",
            num_cpus=loky.cpu_count(),  # it respects both `taskset` and a container's quota
            num_gpus=local_gpus(),
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
        )


def _join(address: str) -> None:
    try:
        address = internals.resolve_address(address)
    except ConnectionError:
        raise InputError(
            "--address auto finds no Ray running on this machine. Start one with `ray start`, "
            "give the head's HOST:PORT, or leave the address out."
        ) from None
    check_reachable(address)
    try:
        internals.check_token(address)
        _init(address)
    except ray.exceptions.AuthenticationError:
        raise InputError(
            f"The cluster at {address} needs a token, and this machine has none or another. "
            "Put the cluster's token in ~/.ray/auth_token, or in RAY_AUTH_TOKEN; "
            "`ray get-auth-token` prints it on the head. Also set RAY_AUTH_MODE=token, or "
            "RAY_AUTH_MODE=disabled if the cluster has no authentication."
        ) from None
    except (ray.exceptions.RayError, ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot join the cluster at {address}: {str(error).strip()}\nRun the sweep on one of "
            "its machines, with the same versions of Python and Ray."
        ) from None
