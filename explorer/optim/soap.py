"""SOAP (Vyas et al. 2024, arXiv:2409.11321)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from explorer import catalog
from explorer.catalog import optimizers
from explorer.models import Layout
from explorer.optim.optimizer import Optimizer


class Soap(Optimizer):
    """Adam on Q_LᵀGQ_R, where Q_L and Q_R are eigenvectors of the averages of GGᵀ and GᵀG.

    A tensor has such a basis for each of its axes, and a vector has none. The first step only finds
    the bases. Every `frequency` steps, each takes one step of orthogonal iteration.
    """

    buffers = ("mean", "square")

    def __init__(
        self, options: Sequence[catalog.Optimizer], parameters: Tensor, layout: Layout
    ) -> None:
        super().__init__(options, parameters, layout)
        self._frequency, self._steps = cast(optimizers.Soap, options[0]).frequency, -1
        # Turning along an axis of one would only change a sign, which Adam ignores.
        self._axes = {
            name: [axis for axis, size in enumerate(parameter.shape, 1) if size > 1]
            for name, parameter in layout.parameters.items()
            if parameter.is_matrix
        }

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        self._steps += 1
        if not self._steps:
            self._precondition(gradient)
            return torch.zeros_like(gradient)
        betas = self.exact("betas")
        mean_rate, square_rate = (1 - betas).to(lr.dtype).split(1, 1)
        mean_mass, square_mass = (1 - betas**self._steps).split(1, 1)
        turned = self._turned(gradient)
        mean = self.state["mean"].lerp_(turned, mean_rate)
        square = self.state["square"].lerp_(turned * turned, square_rate)
        direction = self._turned(mean / square.sqrt().add_(self.setting("eps")), back=True)
        self._precondition(gradient)
        return direction.mul_(lr * (square_mass.sqrt() / mean_mass).to(lr.dtype))

    def decayed_change(
        self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor, decay: Tensor
    ) -> Tensor:
        """The authors decay the weights after the step, and not at all on the first."""
        moved = self.change(gradient, parameters, lr, step)
        return moved.addcmul_(parameters - moved, decay * lr) if self._steps else moved

    def _turned(self, rows: Tensor, back: bool = False) -> Tensor:
        """Return a copy of (trial, parameter) values in the bases, or back out of them."""
        rows = rows.clone()
        for name, tensor in self.layout.unpack(rows).items():
            values = tensor
            for axis in self._axes.get(name, ()):
                basis, last = self.state[f"basis {name} {axis}"], values.movedim(axis, -1)
                product = last.flatten(1, -2) @ (basis.mT if back else basis)
                values = product.view(last.shape).movedim(-1, axis)
            tensor.copy_(values)
        return rows

    def _precondition(self, gradient: Tensor) -> None:
        is_due = self._steps and not self._steps % self._frequency
        mean = self._turned(self.state["mean"], back=True) if is_due else None
        rate = (1 - self.exact("betas")[:, 1:, None]).to(gradient.dtype)
        gradients, squares = map(self.layout.unpack, (gradient, self.state["square"]))
        for name, axes in self._axes.items():
            for axis in axes:
                unfolded, key = gradients[name].movedim(axis, 1).flatten(2), f"{name} {axis}"
                product = unfolded @ unfolded.mT
                if not self._steps:
                    gram = self.state[f"gram {key}"] = product * rate
                    self.state[f"basis {key}"] = torch.linalg.eigh(_tamed(gram))[1].flip(2)
                    continue
                gram = self.state[f"gram {key}"].lerp_(product, rate)
                if is_due:
                    self._iterate(_tamed(gram), f"basis {key}", squares[name].movedim(axis, 1))
        if mean is not None:
            self.state["mean"] = self._turned(mean)

    def _iterate(self, gram: Tensor, key: str, square: Tensor) -> None:
        """Sort the basis, and `square` along its axis 1, by eigenvalue. Then Q ← QR(gram·Q)."""
        powered = gram @ self.state[key]
        order = (self.state[key] * powered).sum(1).argsort(dim=1, descending=True)
        square.copy_(square.take_along_dim(order.view(*order.shape, *[1] * (square.dim() - 2)), 1))
        self.state[key] = torch.linalg.qr(powered.take_along_dim(order[:, None], 2))[0]


def _tamed(gram: Tensor) -> Tensor:
    """The same eigenvectors at unit scale. One trial's overflow would make the whole pack fail."""
    scaled = gram / gram.abs().amax((1, 2), keepdim=True)
    return scaled.nan_to_num(0.0)
