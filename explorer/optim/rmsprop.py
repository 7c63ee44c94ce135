"""RMSprop (Tieleman & Hinton 2012)."""

from torch import Tensor

from explorer.optim.optimizer import Optimizer
from explorer.optim.sgd import Sgd


class RmsProp(Sgd):
    """s ← α·s + (1−α)·g², and then SGD with momentum on g/(√s + ε), as torch.optim.RMSprop."""

    buffers = ("velocity", "square")
    width_factor = Optimizer.width_factor

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        rate = (1 - self.exact("alpha")).to(gradient.dtype)
        square = self.state["square"].lerp_(gradient * gradient, rate)
        return super().change(
            gradient / (square.sqrt() + self.setting("eps")), parameters, lr, step
        )
