"""A user's torch.optim.Optimizer: one instance for each trial of the pack."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from explorer.catalog import own
from explorer.errors import InputError
from explorer.models import Layout
from explorer.optim.optimizer import Optimizer
from explorer.own.classes import load
from explorer.seeding import drawn, torch_seeded
from explorer.streams import stream


class _Instance:
    """One trial's optimizer, with a copy of its weights in the shapes that the model uses."""

    def __init__(
        self,
        build: Any,
        options: own.OwnOptimizer,
        row: Tensor,
        layout: Layout,
        lr: float,
        seed: int,
    ) -> None:
        self._layout, self._first_seed = layout, drawn(stream(seed, "optimizer"))
        named = {
            name: it[0].clone().requires_grad_() for name, it in layout.unpack(row[None]).items()
        }
        self._weights = list(named.values())
        recurrent = [it for name, it in named.items() if name in layout.recurrent]
        others = [it for name, it in named.items() if name not in layout.recurrent]
        apart: dict[str, Any] = {}
        if options.recurrent_lr_factor != 1:
            apart["lr"] = lr * options.recurrent_lr_factor
        if options.columns().get("optimizer_weight_decay") and not options.decay_recurrent:
            apart["weight_decay"] = 0.0
        # Some classes take no groups, so there are two only where they differ.
        groups = [{"params": others}, {"params": recurrent, **apart}]
        given = groups if apart and recurrent and others else self._weights
        with torch_seeded(self._first_seed, row.device):
            self._optimizer = build(given, lr=lr, **options.keywords())
        if not hasattr(self._optimizer, "param_groups"):
            raise InputError(f"{options.name} is no torch.optim.Optimizer. Subclass that.")
        if hasattr(self._optimizer, "train"):
            self._optimizer.train()
        self._shares = [group["lr"] / lr for group in self._optimizer.param_groups]

    def stepped(self, row: Tensor, gradient: Tensor, lr: float, step: int) -> Tensor:
        sizes = self._layout.sizes
        pieces = zip(self._weights, row.split(sizes), gradient.clone().split(sizes), strict=True)
        for weight, values, grad in pieces:
            weight.copy_(values.view_as(weight))
            weight.grad = grad.view_as(weight)
        for group, share in zip(self._optimizer.param_groups, self._shares, strict=True):
            group["lr"] = lr * share
        try:
            with torch_seeded(self._first_seed + step, row.device):
                self._optimizer.step()
        except torch.linalg.LinAlgError:  # a preconditioner's way of diverging
            return torch.full_like(row, math.nan)
        return torch.cat([weight.flatten() for weight in self._weights])

    def copied(self) -> "_Instance":
        """Torch's own way of copying an optimizer drops the attributes of its subclasses."""
        twin = object.__new__(type(self._optimizer))
        memo: dict[int, Any] = {id(self._optimizer): twin}
        vars(twin).update(copy.deepcopy(vars(self._optimizer), memo))
        return copy.deepcopy(self, memo)


class OwnOptimizer(Optimizer):
    def __init__(
        self,
        options: Sequence[Any],
        parameters: Tensor,
        layout: Layout,
        lrs_and_seeds: Sequence[tuple[float, int]],
        files: Mapping[str, bytes],
    ) -> None:
        super().__init__(options, parameters, layout)
        build = load(options[0].own_code, files)
        self._instances = [
            _Instance(build, setting, row, layout, *trial)
            for setting, row, trial in zip(options, parameters, lrs_and_seeds, strict=True)
        ]

    def rates(self, lr: Tensor) -> Tensor:
        return lr

    @torch.no_grad()
    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        change, lrs = torch.zeros_like(parameters), lr[:, 0].tolist()
        for index in gradient.isfinite().all(1).nonzero()[:, 0].tolist():
            row = parameters[index]
            after = self._instances[index].stepped(row, gradient[index], lrs[index], int(step))
            change[index] = row - after
        return change

    def select(self, rows: Tensor) -> Self:
        chosen = super().select(rows)
        chosen._instances = [self._instances[row].copied() for row in rows.tolist()]
        return chosen
