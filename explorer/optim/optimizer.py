"""The base class of optimizers: options for each trial, clipping, noise and weight decay."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor

from explorer import catalog
from explorer.models import Layout
from explorer.models.parameters import Parameter


class Optimizer(ABC):
    """Turns a pack's gradients, (trial, parameter), into the change to subtract from its weights.

    Settings and state have the trial axis first, and state is updated in place, so that a step can
    be replayed as a CUDA graph and trials can be dropped.
    """

    buffers: ClassVar[tuple[str, ...]] = ()
    decoupled_decay: ClassVar[bool] = False
    # Whether the weights to evaluate are `averaged` ones, and not those that train.
    averages: ClassVar[bool] = False

    def __init__(
        self, options: Sequence[catalog.Optimizer], parameters: Tensor, layout: Layout
    ) -> None:
        self.layout, self._dtype, device = layout, parameters.dtype, parameters.device
        values = {
            name: [getattr(trial, name) for trial in options]
            for name in options[0].option_names()
            if name != "label"
        }
        self._used = {name for name, column in values.items() if any(column)}
        # In float64, because float32 holds 1 − 0.999 to only four digits.
        self._settings = {
            name: torch.tensor(
                [math.inf if value is None else value for value in column], dtype=torch.float64
            )
            .view(len(options), -1)
            .to(device)
            for name, column in values.items()
        }
        # For each parameter: which tensor it belongs to, and whether that one is recurrent.
        tensor_of = torch.repeat_interleave(torch.tensor(layout.sizes))
        flags = [
            (parameter.is_recurrent, parameter.decays) for parameter in layout.parameters.values()
        ]
        recurrent, decays = torch.tensor(flags)[tensor_of].T.to(device)
        self._tensor_of = tensor_of.to(device)
        described = layout.parameters.values()
        factors = [[own.lr_factor(p.role, p.is_recurrent) for p in described] for own in options]
        if any(factor != 1 for row in factors for factor in row):
            self._settings["lr_factor"] = self.spread(parameters.new_tensor(factors))
        self._width_factors = layout.spread(map(self.width_factor, described), parameters)
        if self.uses("weight_decay"):
            decay = torch.where(recurrent, self.setting("decay_recurrent"), 1.0) * decays
            decay = decay * self.setting("weight_decay")
            by_width = layout.spread(map(self.decay_factor, described), parameters)
            self._settings["each_decay"] = decay if by_width is None else decay * by_width
        self.state = {name: torch.zeros_like(parameters) for name in self.buffers}

    def width_factor(self, parameter: Parameter) -> float:
        """Under muP, what a tensor's step is multiplied by. This is the rule for steps that have
        the size of the lr, as Adam's do: 1/m on a hidden matrix, and the multiplier on a readout.
        """
        return 1 / parameter.growth[1]

    def decay_factor(self, parameter: Parameter) -> float:
        """Likewise for its weight decay, so that the weights shrink at one rate at every width."""
        return 1 / self.width_factor(parameter)

    def set_own_lrs(self, full_lr: Tensor) -> None:
        """Give the tensors that have an lr of their own its ratio to each trial's, (trial, 1)."""
        lrs = [
            math.nan if parameter.lr is None else parameter.lr
            for parameter in self.layout.parameters.values()
        ]
        if not all(map(math.isnan, lrs)):
            self._settings["own_lr_factor"] = self.spread(full_lr.new_tensor([lrs]) / full_lr)

    def update(
        self,
        gradient: Tensor,
        norm: Tensor | None,
        parameters: Tensor,
        lr: Tensor,
        step: Tensor,
        noise: Tensor | None = None,
    ) -> Tensor:
        """Clip, add noise, then step.

        `norm` (the gradient's, or None not to clip) and `lr` are (trial, 1). `step` counts from 1,
        and is a scalar or (trial, parameter). `noise` is standard normal, and is scaled to variance
        η/step^γ (Neelakantan et al. 2015, arXiv:1511.06807).
        """
        if norm is not None and self.uses("clip"):
            gradient = gradient * (self.exact("clip") / (norm + 1e-6)).clamp(max=1).to(self._dtype)
        if noise is not None:
            variance = self.exact("noise") / step ** self.exact("noise_decay")
            gradient = gradient.addcmul(noise, variance.sqrt().to(self._dtype))
        lr = self.rates(self.scheduled(lr))
        if not self.uses("weight_decay"):
            return self.change(gradient, parameters, lr, step)
        return self.decayed_change(gradient, parameters, lr, step, self._settings["each_decay"])

    def scheduled(self, lr: Tensor) -> Tensor:
        """The lr of this step, given the one that the schedule asks for."""
        return lr

    def decayed_change(
        self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor, decay: Tensor
    ) -> Tensor:
        """`change`, with each parameter's weight decay."""
        if self.decoupled_decay:
            return self.change(gradient, parameters, lr, step).addcmul_(parameters * decay, lr)
        return self.change(gradient + parameters * decay, parameters, lr, step)

    def averaged(self, parameters: Tensor) -> Tensor:
        return parameters

    @abstractmethod
    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        """The optimizer's own rule. `lr` is (trial, 1) or (trial, parameter)."""

    def effective_lr(self, lr: Tensor, step: Tensor) -> Tensor | None:
        """Adam's step on a gradient of ones, which changes its state. None for other rules."""
        return None

    def rates(self, lr: Tensor) -> Tensor:
        factor = self._settings.get("lr_factor")
        rates = lr if factor is None else lr * factor
        if (own := self._settings.get("own_lr_factor")) is not None:
            rates = torch.where(own.isnan(), rates, lr * own)
        return rates if self._width_factors is None else rates * self._width_factors

    def uses(self, name: str) -> bool:
        """Whether any trial has this option set, and not to zero."""
        return name in self._used

    def setting(self, name: str) -> Tensor:
        """Each trial's value of an option, (trial, 1). An option that is not set is infinite."""
        return self._settings[name].to(self._dtype)

    def exact(self, name: str) -> Tensor:
        """The same as `setting`, in float64."""
        return self._settings[name]

    def spread(self, by_tensor: Tensor) -> Tensor:
        """Repeat a value of each tensor over its parameters."""
        return by_tensor.index_select(1, self._tensor_of)

    def select(self, rows: Tensor) -> Self:
        """Return a copy for these trials alone."""
        chosen = copy.copy(self)
        chosen._settings = {name: values[rows] for name, values in self._settings.items()}
        chosen.state = {name: values[rows] for name, values in self.state.items()}
        return chosen
