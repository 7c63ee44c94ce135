"""Architectures, batched over the trials of a pack."""

from explorer.models.call import Call
from explorer.models.network import Network, PackInfo, build_network
from explorer.models.parameters import Layout

__all__ = ["Call", "Layout", "Network", "PackInfo", "build_network"]
