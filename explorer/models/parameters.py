"""What each tensor of a model is, and where it lies in a trial's row of numbers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Parameter:
    """Optimizers, `init_scale` and probes learn about a tensor from this record alone."""

    shape: tuple[int, ...]
    # Whether `init_scale` multiplies it. Gains and time scales usually keep their values.
    is_scaled: bool = False
    # Whether it sets the recurrence's dynamics.
    is_recurrent: bool = False
    # A tensor that is not trained keeps its initial values.
    is_trained: bool = True
    # Whether weight decay applies. A recurrent tensor also needs the option `decay_recurrent`.
    decays: bool = True
    # An lr of its own, which takes the place of the trial's and follows the same schedule.
    lr: float | None = None
    # The axis that a matrix sums over. A user's `x @ W` or convolution has another than the last.
    fan_in_axis: int = -1
    # The axes that grow with `hidden`. The network finds them, so a layer does not set this.
    width_axes: tuple[int, ...] = ()
    # Under muP, its shape at `base_hidden`. The network sets this too.
    base_shape: tuple[int, ...] | None = None

    @property
    def is_matrix(self) -> bool:
        """Whether it acts as a matrix, or a stack of them.

        A layer keeps any other tensor flat, even one that it later views as a grid.
        """
        return len(self.shape) > 1

    @property
    def role(self) -> Literal["input", "hidden", "readout", "vector"]:
        """As in muP (Yang et al. 2022, arXiv:2203.03466): by whether fan-in and fan-out grow."""
        if not self.is_matrix:
            return "vector"
        if self.fan_in_axis % len(self.shape) not in self.width_axes:
            return "input"
        return "hidden" if len(self.width_axes) > 1 else "readout"

    @property
    def growth(self) -> tuple[float, float]:
        """Under muP, its fan-out and its fan-in over those at `base_hidden`. Otherwise 1 and 1."""
        base = self.base_shape or self.shape
        fan_in = self.shape[self.fan_in_axis] / base[self.fan_in_axis] if self.is_matrix else 1.0
        return math.prod(self.shape) / math.prod(base) / fan_in, fan_in

    @property
    def multiplier(self) -> float:
        """Under muP a readout is stored as 1/m times the tensor that the optimizer is to see."""
        return 1 / self.growth[1] if self.role == "readout" else 1.0


def matrix(*shape: int, recurrent: bool = False) -> Parameter:
    return Parameter(shape, is_scaled=True, is_recurrent=recurrent)


def vector(size: int, recurrent: bool = False, scaled: bool = False) -> Parameter:
    return Parameter((size,), is_scaled=scaled, is_recurrent=recurrent)


class Layout:
    """Where each named tensor lies in a row of numbers."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = parameters
        self.sizes = [math.prod(parameter.shape) for parameter in parameters.values()]
        self.size = sum(self.sizes)

    def pack(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        named = zip(self.parameters, self.sizes, strict=True)
        return np.concatenate([np.empty(0), *(arrays[name].reshape(size) for name, size in named)])

    def unpack(self, rows: Tensor) -> dict[str, Tensor]:
        """Return views of each tensor, with the trial axis first."""
        pieces = rows.split_with_sizes(self.sizes, 1) if self.sizes else ()
        named = zip(self.parameters.items(), pieces, strict=True)
        return {name: piece.view(-1, *parameter.shape) for (name, parameter), piece in named}

    def spread(self, values: Iterable[float], like: Tensor) -> Tensor | None:
        """Repeat a factor of each tensor over its parameters, (1, parameter); None if all are 1."""
        factors = np.repeat(list(values), self.sizes)
        return None if (factors == 1).all() else torch.from_numpy(factors)[None].to(like)

    def norms(self, rows: Tensor) -> Tensor:
        """The norm of each tensor, (trial, tensor). In float64, so that no square underflows."""
        pieces = rows.double().split_with_sizes(self.sizes, 1)
        return torch.stack([torch.linalg.vector_norm(piece, dim=1) for piece in pieces], 1)


def as_reals(tensor: Tensor) -> Tensor:
    """Return the tensor in its shape in a `Layout`, where a scalar or complex tensor is a vector.

    It may be a copy. To write to the tensor, go the other way, by `shaped_like`.
    """
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj()).reshape(-1)
    return tensor if tensor.dim() else tensor[None]


def shaped_like(original: Tensor, rows: Tensor) -> Tensor:
    """Give each trial's reals the shape and type of a module's tensor. Float64 stays float64."""
    if original.is_complex():
        rows = torch.complex(*rows.reshape(len(rows), -1, 2).unbind(-1))
    elif original.dtype != torch.float32:
        rows = rows.to(original.dtype)
    return rows.reshape(len(rows), *original.shape)


def flattened(tensors: Iterable[Tensor]) -> Tensor:
    """A copy of one trial's tensors as a row, (1, parameter)."""
    return torch.cat([as_reals(tensor.detach()).flatten() for tensor in tensors])[None]
