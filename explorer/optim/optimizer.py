"""What all optimizers share: one setting for each trial, clipping and weight decay."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from explorer import catalog


class Optimizer(ABC):
    """Turns a pack's gradients, (trial, parameter), into the change to subtract from its weights.

    Every tensor here has the trial axis first and is updated in place, so that a step can be
    replayed as a CUDA graph and trials can be dropped.
    """

    buffers: ClassVar[tuple[str, ...]] = ()
    decoupled_decay: ClassVar[bool] = False

    def __init__(self, options: Sequence[catalog.Optimizer], parameters: Tensor) -> None:
        self._dtype = parameters.dtype
        values = {
            name: [getattr(trial, name) for trial in options]
            for name in options[0].option_names()
            if name != "label"
        }
        self._used = {name for name, column in values.items() if any(column)}
        # In float64, because float32 holds 1 − 0.999 to only four digits.
        self._settings = {
            name: torch.tensor(
                [math.inf if value is None else value for value in column],
                dtype=torch.float64,
                device=parameters.device,
            ).view(len(options), -1)
            for name, column in values.items()
        }
        self.state = {name: torch.zeros_like(parameters) for name in self.buffers}

    def update(
        self, gradient: Tensor, norm: Tensor, parameters: Tensor, lr: Tensor, step: Tensor
    ) -> Tensor:
        """`norm` (the gradient's) and `lr` are (trial, 1); `step` is a scalar counting from 1."""
        if self.uses("clip"):
            gradient = gradient * (self.setting("clip") / (norm + 1e-6)).clamp(max=1)
        if self.uses("weight_decay") and not self.decoupled_decay:
            gradient = gradient.addcmul(parameters, self.setting("weight_decay"))
        change = self.change(gradient, lr, step)
        if self.uses("weight_decay") and self.decoupled_decay:
            change = change.addcmul(parameters, lr * self.setting("weight_decay"))
        return change

    @abstractmethod
    def change(self, gradient: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        """The optimizer's own rule."""

    def uses(self, name: str) -> bool:
        """Whether any trial has this option set, and not to zero."""
        return name in self._used

    def setting(self, name: str) -> Tensor:
        """An option as a column, (trial, 1). Unset means infinite."""
        return self._settings[name].to(self._dtype)

    def exact(self, name: str) -> Tensor:
        return self._settings[name]

    def keep(self, rows: Tensor) -> None:
        """Drop all trials but these."""
        self._settings = {name: values[rows] for name, values in self._settings.items()}
        self.state = {name: values[rows] for name, values in self.state.items()}
