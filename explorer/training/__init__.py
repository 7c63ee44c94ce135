"""Training a pack: an ordinary function call, with no Ray in it."""

from explorer.training.loop import train_pack
from explorer.training.record import Record

__all__ = ["Record", "train_pack"]
