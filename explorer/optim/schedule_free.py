"""Schedule-Free AdamW (Defazio et al. 2024, arXiv:2405.15682)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from explorer import catalog
from explorer.models import Layout
from explorer.optim.optimizer import Optimizer


class ScheduleFree(Optimizer):
    """z ← z − γ(g/(√v̂ + ε) + λy) and x ← (1 − c)x + cz, where c = γ_max²/Σγ_max².

    The weights that train are y = (1 − β1)z + β1·x, and those that are evaluated are x.
    """

    buffers = ("square", "z")
    averages = True

    def __init__(
        self, options: Sequence[catalog.Optimizer], parameters: Tensor, layout: Layout
    ) -> None:
        super().__init__(options, parameters, layout)
        self.state["z"].copy_(parameters)
        for name in "highest_lr", "total_weight", "share":
            self.state[name] = parameters.new_zeros(len(parameters), 1, dtype=torch.float64)

    def scheduled(self, lr: Tensor) -> Tensor:
        """Once the warm-up has ended, the highest lr so far is the one with no decay."""
        highest = self.state["highest_lr"].copy_(self.state["highest_lr"].maximum(lr))
        weight = highest * highest
        torch.div(weight, self.state["total_weight"].add_(weight), out=self.state["share"])
        if not self.uses("decay_lr"):
            return highest.to(lr.dtype)
        return torch.where(self.exact("decay_lr") > 0, lr, highest.to(lr.dtype))

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        return self._moved(self._direction(gradient, step).mul_(lr), parameters)

    def decayed_change(
        self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor, decay: Tensor
    ) -> Tensor:
        direction = self._direction(gradient, step).addcmul_(parameters, decay)
        return self._moved(direction.mul_(lr), parameters)

    def averaged(self, parameters: Tensor) -> Tensor:
        return parameters.lerp(self.state["z"], 1 - 1 / self.setting("betas")[:, :1])

    def _direction(self, gradient: Tensor, step: Tensor) -> Tensor:
        beta = self.exact("betas")[:, 1:]
        square = self.state["square"].lerp_(gradient * gradient, (1 - beta).to(gradient.dtype))
        mass = (1 - beta**step).to(gradient.dtype)
        return gradient / (square / mass).sqrt_().add_(self.setting("eps"))

    def _moved(self, descent: Tensor, parameters: Tensor) -> Tensor:
        """Move z, and return the change in y that follows from it."""
        share, z = self.state["share"].to(descent.dtype), self.state["z"]
        pace = 1 - self.setting("betas")[:, :1] * (1 - share)
        change = (parameters - z).mul_(share).addcmul_(descent, pace)
        z.sub_(descent)
        return change
