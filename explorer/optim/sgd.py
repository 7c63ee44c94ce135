"""Stochastic gradient descent with momentum."""

from typing import ClassVar

from torch import Tensor

from explorer.optim.optimizer import Optimizer


class Sgd(Optimizer):
    """v ← μ·v + g and w ← w − lr·v, as torch.optim.SGD."""

    buffers: ClassVar[tuple[str, ...]] = ("velocity",)

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        if self.uses("momentum"):
            gradient = self.state["velocity"].mul_(self.setting("momentum")).add_(gradient)
        return lr * gradient
