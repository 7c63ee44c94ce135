"""Joining a cluster that is already running, and leaving it as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import ray
from ray._private import services
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._raylet import GcsClient  # type: ignore[attr-defined]

from explorer.errors import InputError
from explorer.sweeps.address import check_reachable

_TOKEN_ADVICE = (
    "Put the cluster's token in ~/.ray/auth_token, or in RAY_AUTH_TOKEN; "
    "`ray get-auth-token` prints it on the head. If the cluster has no "
    "authentication, set RAY_AUTH_MODE=disabled here too."
)


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    try:
        # Ray would let the variable override the argument.
        with patch.dict(os.environ, RAY_ADDRESS=address):
            address = services.canonicalize_bootstrap_address(address) or address
    except ConnectionError:
        raise InputError(
            "--address auto finds no Ray running on this machine. Start one with `ray start`, "
            "give the head's HOST:PORT, or leave the address out."
        ) from None
    check_reachable(address)
    try:
        _connect(address)
        yield
    finally:
        ray.shutdown()


def _connect(address: str) -> None:
    try:
        with patch.dict(os.environ, RAY_SCHEDULER_EVENTS="0"):
            # With no token at all, the client below would abort the process.
            ensure_token_if_auth_enabled(create_token_if_missing=False)
            GcsClient(address=address).internal_kv_exists(b"explorer", None, timeout=5)
            ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except ray.exceptions.AuthenticationError:
        raise InputError(
            f"The cluster at {address} needs a token, and this machine has none or another. "
            f"{_TOKEN_ADVICE}"
        ) from None
    except (ray.exceptions.RayError, ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot join the cluster at {address}: {str(error).strip()}\nRun the sweep on one of "
            "its machines, with the same versions of Python and Ray."
        ) from None
