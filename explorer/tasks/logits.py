"""The logits of a large vocabulary, which are computed a few rows at a time and never all held."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

# Up to this many classes, logits are an ordinary tensor.
FEW_CLASSES = 256
# A trial's chunk has about this many logits. Each chunk reads all the weights, hence the floor.
_CHUNK, _FEWEST_ROWS = 1 << 22, 128


def rows_at_once(classes: int) -> int:
    return max(_CHUNK // classes, _FEWEST_ROWS)


class Logits(NamedTuple):
    """Stands for W x + b, (trial, time, batch, class)."""

    # (trial, time, batch, feature)
    features: Tensor
    # (trial, class, feature)
    weight: Tensor
    # (trial, class)
    bias: Tensor

    @classmethod
    def of(cls, features: Tensor, weight: Tensor, bias: Tensor | None = None) -> "Logits":
        return cls(features, weight, weight.new_zeros(weight.shape[:2]) if bias is None else bias)

    @property
    def dtype(self) -> torch.dtype:
        return self.weight.dtype

    def last(self, steps: int) -> "Logits":
        return self._replace(features=self.features[:, -steps:])

    def at(self, steps: Tensor) -> "Logits":
        """At different steps of each sequence, given as (trial or 1, count, batch)."""
        trials, _, _, width = self.features.shape
        places = steps[..., None].expand(trials, -1, -1, width)
        return self._replace(features=self.features.gather(1, places))

    def values(self, stride: int = 1) -> Tensor:
        """As a tensor, for one class in `stride`."""
        rows = _product(
            self.features.flatten(1, 2), self.weight[:, ::stride], self.bias[:, ::stride]
        )
        return rows.unflatten(1, self.features.shape[1:3])

    def some(self) -> Tensor:
        return self.values(self.bias.shape[1] // FEW_CLASSES)

    @torch.no_grad()
    def argmax(self, _: int = -1) -> Tensor:
        best = [logits.max(-1).indices for _, logits in _chunks(*self._flat())]
        return torch.cat(best, 1).unflatten(1, self.features.shape[1:3])

    def surprise(self, classes: Tensor, shares: Tensor) -> Tensor:
        """Each trial's sum of −share·ln P(class). Both are (trial or 1, time, batch)."""
        rows, weight, bias = self._flat()
        classes, shares = (
            it.flatten(1).expand(len(rows), -1)[..., None] for it in (classes, shares)
        )
        if rows.dtype != torch.float64:
            is_trained = torch.is_grad_enabled() and rows.requires_grad | weight.requires_grad
            return _Surprise.apply(rows, weight, bias, classes, shares, is_trained)
        # Probes, which alone run in float64, take second derivatives.
        parts = (it.split(rows_at_once(bias.shape[1]), 1) for it in (rows, classes, shares))
        losses = [
            _Recomputed.apply(partial(_plain_surprise, *wanted), part, weight, bias)[0]
            for part, *wanted in zip(*parts, strict=True)
        ]
        return torch.stack(losses).sum(0)

    def _flat(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.features.flatten(1, 2).contiguous(), self.weight, self.bias


def _product(rows: Tensor, weight: Tensor, bias: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.baddbmm(bias[:, None], rows, weight.mT, out=out)


def _chunks(rows: Tensor, weight: Tensor, bias: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield some rows and their logits, which the next chunk overwrites."""
    count, logits = rows_at_once(bias.shape[1]), None
    for start in range(0, rows.shape[1], count):
        part = slice(start, start + count)
        logits = _product(
            rows[:, part], weight, bias, logits if part.stop <= rows.shape[1] else None
        )
        yield part, logits


class _Surprise(torch.autograd.Function):
    """The gradients are found while a chunk's logits are at hand, so none is computed twice."""

    @staticmethod
    def forward(ctx: Any, *operands: Any) -> Tensor:
        rows, weight, bias, classes, shares, is_trained = operands
        losses = torch.empty_like(shares)
        if is_trained:
            d_rows, d_weight, d_bias = (it.new_zeros(it.shape) for it in (rows, weight, bias))
            ctx.gradients = d_rows, d_weight, d_bias
        for part, logits in _chunks(rows, weight, bias):
            right = logits.sub_(logits.amax(-1, keepdim=True)).gather(-1, classes[:, part])
            total = logits.exp_().sum(-1, keepdim=True)
            losses[:, part] = total.log() - right
            if is_trained:
                # The gradient of the logits is these errors times the scale of their row.
                errors = logits.scatter_add_(-1, classes[:, part], -total)
                scale = shares[:, part] / total
                d_rows[:, part] = errors @ weight * scale
                d_weight.baddbmm_(errors.mT, rows[:, part] * scale)
                d_bias[:, None].baddbmm_(scale.mT, errors)
        return (losses * shares).sum((1, 2))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (it * given.view(-1, *[1] * (it.dim() - 1)) for it in ctx.gradients)
        return *scaled, None, None, None


def _plain_surprise(classes: Tensor, shares: Tensor, *operands: Tensor) -> tuple[Tensor]:
    return (-(_product(*operands).log_softmax(-1).gather(-1, classes) * shares).sum((1, 2)),)


class _Recomputed(torch.autograd.Function):
    """A function of tensors that keeps only its arguments, for derivatives of any order."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.function = function
        ctx.save_for_backward(*tensors)
        return function(*tensors)

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        function, count = ctx.function, len(ctx.saved_tensors)

        def pulled_back(*both: Tensor) -> tuple[Tensor, ...]:
            return torch.func.vjp(function, *both[:count])[1](both[count:])

        return None, *_Recomputed.apply(pulled_back, *ctx.saved_tensors, *given)
