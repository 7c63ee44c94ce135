"""A built-in update rule for one trial's own parameters, with the interface of torch.optim."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from explorer import catalog
from explorer.models import Layout
from explorer.models.parameters import flattened, shaped_like
from explorer.optim.optimizer import Optimizer


class BuiltInOptimizer:
    """As torch.optim does, it skips a parameter that has no gradient, and counts steps for each."""

    def __init__(
        self,
        options: catalog.Optimizer,
        named: Mapping[str, nn.Parameter],
        layout: Layout,
        lr: float,
        _: Any,
    ) -> None:
        self._parameters = parameters = list(named.values())
        self._layout, self._full_lr = layout, lr
        self.param_groups = [{"lr": lr}]
        self._steps, weights = [0] * len(parameters), _widened(flattened(parameters))
        self._rule: Optimizer = options.implementation()([options], weights, layout)
        self._rule.set_own_lrs(weights.new_tensor([[lr]]))
        self.averages = self._rule.averages

    @torch.no_grad()
    def eval(self) -> None:
        """Put the averaged weights in the parameters."""
        averaged = self._layout.unpack(self._rule.averaged(_widened(flattened(self._parameters))))
        for parameter, values in zip(self._parameters, averaged.values(), strict=True):
            parameter.copy_(shaped_like(parameter, values)[0])

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        rule, parameters = self._rule, self._parameters
        used = [parameter.grad is not None for parameter in parameters]
        self._steps = [count + is_used for count, is_used in zip(self._steps, used, strict=True)]
        weights = _widened(flattened(parameters))
        grads = [
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            for parameter in parameters
        ]
        gradient = flattened(grad.to_dense() for grad in grads).to(weights)
        steps = weights.new_tensor([self._steps], dtype=torch.float64)
        step = steps[0, 0] if len(set(self._steps)) == 1 else rule.spread(steps)
        before = {name: rule.state[name].clone() for name in rule.buffers if not all(used)}
        lr = weights.new_tensor([[self.param_groups[0]["lr"]]])
        changes = self._layout.unpack(rule.update(gradient, None, weights, lr, step)).values()
        for name, values in before.items():
            is_used = rule.spread(weights.new_tensor([used], dtype=torch.bool))
            rule.state[name] = torch.where(is_used, rule.state[name], values)
        for parameter, change in zip(parameters, changes, strict=True):
            if parameter.grad is not None:
                parameter.sub_(shaped_like(parameter, change)[0])

    def effective_lr(self, step: Tensor) -> Tensor | None:
        lr = _widened(flattened(self._parameters)).new_tensor([[self._full_lr]])
        return self._rule.select(torch.tensor([0], device=lr.device)).effective_lr(lr, step)


def _widened(values: Tensor) -> Tensor:
    """The rules' small constants vanish in half precision."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
