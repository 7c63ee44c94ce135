"""Builds a user's torch.optim.Optimizer for one trial, with Explorer's parameter groups."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from explorer.custom.code.options import CustomOptimizer
from explorer.errors import InputError
from explorer.models import Layout
from explorer.training.shared_state import load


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
        described, own = layout.parameters[name], {}
        if (
            factor := options.lr_factor(described.role, described.is_recurrent)
        ) != 1 or described.lr is not None:
            own["lr"] = lr * factor if described.lr is None else described.lr
        if not described.decays or (
            decays and described.is_recurrent and not options.decay_recurrent
        ):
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
