"""Architectures, batched over the trials of a pack."""

from explorer.models.network import Network

__all__ = ["Network"]
