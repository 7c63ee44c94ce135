"""Checking a cluster's address before Ray is imported. Ray would retry a bad one for minutes."""

import os
import socket
from urllib.parse import urlsplit

from explorer.errors import InputError

_CONNECT_SECONDS = 3


def chosen_address(address: str | None) -> str | None:
    """Return HOST:PORT or "auto"; None means that the sweep starts a local Ray."""
    address = (address or os.environ.get("RAY_ADDRESS") or "local").strip()
    if address in ("local", "auto"):
        return None if address == "local" else address
    _host_and_port(address)
    return address


def check_reachable(address: str | None) -> None:
    """Refuse a HOST:PORT at which nothing listens. Only Ray can find the place of "auto"."""
    if address is None or address == "auto":
        return
    try:
        socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error.strerror or error}). Give the head's "
            "HOST:PORT as `ray start --head` printed it, and run this on a machine of the "
            "cluster. `--address local` runs here alone, whatever RAY_ADDRESS says."
        ) from None


def _host_and_port(address: str) -> tuple[str, int]:
    if "://" in address:
        raise InputError(
            "The address is a Ray Client's or a dashboard's. Run the sweep on a machine of the "
            "cluster, with the head's HOST:PORT (usually port 6379) or `auto`."
        )
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port:
            parts.hostname.encode("idna")
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(
        f"The address {address!r} is not HOST:PORT, such as 10.0.0.1:6379, `auto` or `local`."
    )
