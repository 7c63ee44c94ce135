"""Architectures, batched over the trials of a pack."""

from explorer.models.call import Call
from explorer.models.network import Layout, Network, build_network, sized

__all__ = ["Call", "Layout", "Network", "build_network", "sized"]
