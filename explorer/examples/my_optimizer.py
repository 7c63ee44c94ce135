"""An optimizer is any torch.optim.Optimizer. Explorer sets `lr`, and clips before `step`."""

from typing import Any

import torch


class Signum(torch.optim.Optimizer):
    """Steps by the sign of the momentum (Bernstein et al. 2018, arXiv:1802.04434)."""

    def __init__(
        self, params: Any, lr: float, momentum: float = 0.9, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(average.sign(), alpha=group["lr"])
