"""Adam (Kingma & Ba 2015) and AdamW (Loshchilov & Hutter 2019)."""

from typing import ClassVar

import torch
from torch import Tensor

from explorer.optim.optimizer import Optimizer


class Adam(Optimizer):
    """w ← w − lr·m̂/(√v̂ + ε), where m̂ and v̂ are bias-corrected averages of g and g²."""

    buffers: ClassVar[tuple[str, ...]] = ("mean", "square")

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        betas = self.exact("betas")
        mean_rate, square_rate = (1 - betas).to(lr.dtype).split(1, 1)
        mean_mass, square_mass = ((1 - beta**step).to(lr.dtype) for beta in betas.split(1, 1))
        mean = self.state["mean"].lerp_(gradient, mean_rate)
        square = self.state["square"].lerp_(gradient * gradient, square_rate)
        scale = (square / square_mass).sqrt_().add_(self.setting("eps"))
        return (mean / scale).mul_(lr / mean_mass)

    def effective_lr(self, lr: Tensor, step: Tensor) -> Tensor | None:
        ones = torch.ones_like(self.state["mean"])
        return self.change(ones, ones, self.rates(lr), step)


class AdamW(Adam):
    """Adam, with w ← w − lr·weight_decay·w kept out of the averages."""

    decoupled_decay = True
