"""Lion (Chen et al. 2023)."""

from torch import Tensor

from explorer.optim.optimizer import Optimizer


class Lion(Optimizer):
    """w ← w − lr·sign(β1·m + (1−β1)·g), and then m ← β2·m + (1−β2)·g."""

    buffers = ("mean",)
    decoupled_decay = True

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        in_step, in_mean = (1 - self.exact("betas")).to(gradient.dtype).split(1, 1)
        direction = self.state["mean"].lerp(gradient, in_step).sign_()
        self.state["mean"].lerp_(gradient, in_mean)
        return lr * direction
