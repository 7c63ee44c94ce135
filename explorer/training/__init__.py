"""Training a pack: many trials of one shape, run as one batched program. Nothing here uses Ray."""

from explorer.training.loop import train_pack
from explorer.training.record import Record

__all__ = ["Record", "train_pack"]
