"""Fromage, and the LARS that it corrects (Bernstein, Vahdat, Yue & Liu 2020, arXiv:2002.03432)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from explorer import catalog
from explorer.models import Layout
from explorer.optim.optimizer import Optimizer


class Lars(Optimizer):
    """For each tensor, W ← W − lr·g·‖W‖/‖g‖; if either norm is zero, W ← W − lr·g."""

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        size, steepness = self.layout.norms(parameters), self.layout.norms(gradient)
        ratio = torch.where((size > 0) & (steepness > 0), size / steepness, 1.0)
        return lr * (gradient * self.spread(ratio)).to(gradient.dtype)


class Fromage(Lars):
    """LARS's step, then W ← W/√(1 + lr²); each norm is capped at `bound` times its first."""

    def __init__(
        self, options: Sequence[catalog.Optimizer], parameters: Tensor, layout: Layout
    ) -> None:
        super().__init__(options, parameters, layout)
        bound = self.exact("bound")
        self.state["cap"] = torch.where(bound.isinf(), bound, bound * self.layout.norms(parameters))

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        moved = super().change(gradient, parameters, lr, step)
        # 1 − 1/√(1 + lr²), which float32 would round to zero at a small lr.
        shrink = (1 - (1 + lr.double() ** 2).rsqrt()).to(lr.dtype)
        moved = moved.addcmul(parameters - moved, shrink)
        if self.uses("bound"):
            size, cap = self.layout.norms(parameters - moved), self.state["cap"]
            excess = self.spread(torch.where(size > cap, 1 - cap / size, 0.0))
            moved = moved.addcmul(parameters - moved, excess.to(moved.dtype))
        return moved
