"""Stochastic gradient descent with momentum."""

from typing import ClassVar

from torch import Tensor

from explorer.models.parameters import Parameter
from explorer.optim.optimizer import Optimizer


class Sgd(Optimizer):
    """v ← μ·v + g and w ← w − lr·v, as torch.optim.SGD."""

    buffers: ClassVar[tuple[str, ...]] = ("velocity",)

    def width_factor(self, parameter: Parameter) -> float:
        """m on input matrices and vectors, and 1 on hidden ones. A readout's m cancels its 1/m."""
        fan_out, fan_in = parameter.growth
        return fan_out / fan_in / parameter.multiplier

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        if self.uses("momentum"):
            gradient = self.state["velocity"].mul_(self.setting("momentum")).add_(gradient)
        return lr * gradient
