"""One trial's optimizer, with the interface of torch.optim: a user's class, or a built-in rule."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from explorer import catalog
from explorer.custom.loading import load
from explorer.custom.options import CustomOptimizer
from explorer.errors import InputError
from explorer.models import Layout
from explorer.models.parameters import flattened, shaped_like
from explorer.optim import Optimizer


def build_optimizer(
    options: CustomOptimizer,
    parameters: Mapping[str, nn.Parameter],
    layout: Layout,
    lr: float,
    files: Mapping[str, bytes],
) -> Any:
    decays = bool(options.columns().get("optimizer_weight_decay"))
    # Some classes take no groups, so there are several only where they differ.
    groups: dict[tuple[tuple[str, float], ...], list[nn.Parameter]] = {(): []}
    for name, parameter in parameters.items():
        it, own = layout.parameters[name], {}
        if (factor := options.lr_factor(it.role, it.is_recurrent)) != 1 or it.lr is not None:
            own["lr"] = lr * factor if it.lr is None else it.lr
        if not it.decays or (decays and it.is_recurrent and not options.decay_recurrent):
            own["weight_decay"] = 0.0
        groups.setdefault(tuple(own.items()), []).append(parameter)
    grouped = [{"params": members, **dict(own)} for own, members in groups.items() if members]
    given = grouped if len(groups) > 1 else groups[()]
    try:
        optimizer = load(options.user_code, files)(given, lr=lr, **options.keywords())
    except Exception as error:
        error.add_note(
            f"{options.name} was given a list of parameters and lr. If it needs special groups or "
            "other arguments, name a function of (params, lr) that builds it."
        )
        raise
    if not hasattr(optimizer, "param_groups"):
        raise InputError(f"{options.name} is no torch.optim.Optimizer. Subclass that.")
    if hasattr(optimizer, "train"):
        optimizer.train()
    return optimizer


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
        used = [it.grad is not None for it in parameters]
        self._steps = [count + is_used for count, is_used in zip(self._steps, used, strict=True)]
        weights = _widened(flattened(parameters))
        grads = [torch.zeros_like(it) if it.grad is None else it.grad for it in parameters]
        gradient = flattened(it.to_dense() for it in grads).to(weights)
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
