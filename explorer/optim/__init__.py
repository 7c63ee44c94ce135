"""Optimizers and schedules, batched over the trials of a pack."""

from explorer.optim.optimizer import Optimizer
from explorer.optim.schedules import lr_factors

__all__ = ["Optimizer", "lr_factors"]
