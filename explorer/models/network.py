"""A stack of layers whose weights, for a whole pack, are one (trial, parameter) matrix."""

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from explorer.catalog import Architecture
from explorer.catalog.architecture import MAX_HIDDEN
from explorer.errors import InputError
from explorer.models.call import Call
from explorer.models.layer import Shapes, Weights
from explorer.models.module import Trained
from explorer.models.stacking import Block, stack
from explorer.streams import stream
from explorer.tasks import Task

# How far a model's size may be from the `parameters` that were asked for.
SIZE_TOLERANCE = 0.25


def as_reals(tensor: Tensor) -> Tensor:
    """A view in the shape that a `Layout` gives it: a scalar or complex tensor becomes a vector."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj()).reshape(-1)
    return tensor if tensor.dim() else tensor[None]


def flattened(tensors: Iterable[Tensor]) -> Tensor:
    """A copy of one trial's tensors as a row, (1, parameter)."""
    return torch.cat([as_reals(tensor.detach()).flatten() for tensor in tensors])[None]


class Layout:
    """Where each named tensor lies in a row of numbers."""

    def __init__(self, shapes: Shapes, recurrent: frozenset[str] = frozenset()) -> None:
        self.shapes, self.recurrent = shapes, recurrent
        self.sizes = [math.prod(shape) for shape in shapes.values()]
        self.size = sum(self.sizes)

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "Layout":
        return cls({name: tuple(as_reals(tensor).shape) for name, tensor in tensors.items()})

    def pack(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        pieces = (
            arrays[name].reshape(size) for name, size in zip(self.shapes, self.sizes, strict=True)
        )
        return np.concatenate([np.empty(0), *pieces])

    def unpack(self, rows: Tensor) -> dict[str, Tensor]:
        """Return views of each tensor, with the trial axis first."""
        pieces = rows.split_with_sizes(self.sizes, 1) if self.sizes else ()
        named = zip(self.shapes.items(), pieces, strict=True)
        return {name: piece.view(-1, *shape) for (name, shape), piece in named}

    def norms(self, rows: Tensor) -> Tensor:
        """The norm of each tensor, (trial, tensor). In float64, so that no square underflows."""
        pieces = rows.double().split_with_sizes(self.sizes, 1)
        return torch.stack([torch.linalg.vector_norm(piece, dim=1) for piece in pieces], 1)


class Network:
    # Whether it has torch parameters of its own, and so can train only one trial.
    holds_weights = False

    def __init__(self, blocks: Sequence[Block], init_scale: float = 1, dropout: float = 0) -> None:
        self.blocks, self._init_scale = blocks, init_scale
        self.layers = {name: layer for block in blocks for name, layer in block.layers.items()}
        trained: Shapes = {}
        frozen: Shapes = {}
        for prefix, layer in self.layers.items():
            for name, shape in layer.shapes.items():
                (frozen if name in layer.frozen else trained)[f"{prefix}.{name}"] = shape
        named = self.layers.items()
        recurrent = (f"{prefix}.{name}" for prefix, layer in named for name in layer.recurrent)
        self.layout = Layout(trained, frozenset(recurrent).intersection(trained))
        self.frozen = Layout(frozen)
        self.dropouts = {
            f"{prefix}.{name}": (size, rate)
            for prefix, layer in named
            for name, (size, rate) in layer.dropouts(dropout).items()
            if rate
        }
        # Layers after the last one with a state need only the steps that are scored.
        self._last_with_state = [name for name, layer in named if layer.state_size][-1]

    def initialize(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one trial's row of parameters, and its row of frozen values."""
        arrays: dict[str, np.ndarray] = {}
        with_weights = (item for item in self.layers.items() if item[1].shapes)
        for index, (prefix, layer) in enumerate(with_weights):
            drawn = layer.initialize(stream(seed, "weights", index))
            drawn |= {name: drawn[name] * self._init_scale for name in layer.scaled()}
            arrays |= {f"{prefix}.{name}": values for name, values in drawn.items()}
        return self.layout.pack(arrays), self.frozen.pack(arrays)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        """Map (trial or 1, time, batch, in) to (trial, call.keep, batch, out)."""
        keep, values = inputs.shape[1], inputs
        for block in self.blocks:
            entering = values
            for prefix, layer in block.layers.items():
                keep = call.keep if prefix == self._last_with_state else keep
                values = layer(
                    self._own(weights, prefix), values, replace(call, keep=keep, scope=f"{prefix}.")
                )
            call.note(f"{block.name}/input", entering)
            call.note(f"{block.name}/branch", values)
            if block.residual:
                values = entering[:, -keep:] + values
        return values

    def constrain(self, weights: Weights) -> None:
        for prefix, layer in self.layers.items():
            layer.constrain(self._own(weights, prefix))

    def gradients(self, loss: Tensor, leaves: Sequence[Tensor]) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, leaves, torch.ones_like(loss), materialize_grads=True)

    def trial_parameters(self, row: Tensor) -> dict[str, nn.Parameter]:
        """One trial's weights, as a torch optimizer takes them."""
        weights = self.layout.unpack(row[None])
        return {name: nn.Parameter(values[0].clone()) for name, values in weights.items()}

    def evaluating(self) -> AbstractContextManager[None]:
        return nullcontext()

    def as_module(self, weights: Weights, call: Call) -> nn.Module:
        """`weights` are those of a pack of one."""
        return Trained(self, weights, call).eval()

    def check_probes(self, inputs: Tensor) -> None:
        """Raise an error if a probe of this network would measure the wrong thing."""

    def notes(self) -> list[str]:
        """What the user should be told about the training so far."""
        return []

    def activations(self, length: int) -> int:
        return sum(layer.activations_at(length) for layer in self.layers.values())

    def _own(self, weights: Weights, prefix: str) -> Weights:
        return {name: weights[f"{prefix}.{name}"] for name in self.layers[prefix].shapes}


def build_network(options: Architecture, task: Task) -> Network:
    """Build an architecture whose options hold no `auto`, save the `hidden` that `sized` finds."""
    options = sized(options, task)
    blocks = stack(options, task.input_size, task.output_size, task.symbolic)
    return Network(blocks, options.init_scale, options.dropout)


def sized(options: Architecture, task: Task) -> Architecture:
    """Replace `parameters: N` by the `hidden` that comes nearest to it on this task."""
    if (wanted := options.parameters) is None:
        return options

    def at(hidden: int) -> Architecture:
        return options.model_copy(update={"hidden": hidden, "parameters": None})

    def size(hidden: int) -> int:
        return build_network(at(hidden), task).layout.size

    widths = range(options.hidden_step, MAX_HIDDEN + 1, options.hidden_step)
    above = bisect.bisect_left(widths, wanted, key=size)
    nearest = min(
        widths[max(above - 1, 0) : above + 1], key=lambda width: abs(size(width) - wanted)
    )
    if abs(size(nearest) - wanted) > SIZE_TOLERANCE * wanted:
        raise InputError(
            f"architecture.parameters: {options.name} cannot have about {wanted:,} parameters "
            f"here: the nearest is {size(nearest):,}, with hidden {nearest}. Ask for that many, "
            "or change layers."
        )
    return at(nearest)
