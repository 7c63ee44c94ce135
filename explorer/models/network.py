"""A stack of layers whose weights, for a whole pack, are one (trial, parameter) matrix."""

import bisect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from explorer.catalog import Architecture
from explorer.catalog.architecture import MAX_HIDDEN
from explorer.errors import InputError
from explorer.models import mup
from explorer.models.call import Call
from explorer.models.layer import Arrays, Weights
from explorer.models.module import Trained
from explorer.models.parameters import Layout, Parameter
from explorer.models.stacking import Block, first_layer, stack
from explorer.space import Curve
from explorer.tasks import Task
from explorer.tasks.logits import FEW_CLASSES
from explorer.tasks.streams import stream

# How far a model's size may be from the `parameters` that were asked for.
SIZE_TOLERANCE = 0.25


class PackInfo(NamedTuple):
    """The pack that a network is built for. A built-in network needs only its `curve`."""

    curve: Curve
    files: Mapping[str, bytes]
    device: torch.device = torch.device("cpu")
    seed: int = 0
    trials: int = 1
    # Whether the optimizer needs each matrix's role, for which a user's layer is built twice.
    needs_roles: bool = False


class Footprint(NamedTuple):
    """What the planner needs to know of a network."""

    # Floats kept for the backward pass, for each step of each sequence.
    activations: int
    # Values that each trial holds and does not train.
    frozen_size: int
    # The operations of a step that run in plain torch, and whether each trial repeats them.
    plain_operations: int = 0
    runs_alone: bool = False
    # The further activations that the reference keeps.
    recomputed: int = 0


class Peaks(NamedTuple):
    """The most floats that are alive at once, for each step of each sequence."""

    training: float
    evaluation: float


@dataclass(frozen=True)
class Widths:
    """What an architecture's tensors are at other widths."""

    narrow: Mapping[str, Parameter]
    wide: Mapping[str, Parameter]
    # Under muP, `narrow` is at `base_hidden`, and these are `mup.spread_exponents`.
    exponents: Mapping[str, float] | None = None

    @classmethod
    def of(
        cls, options: Architecture, blocks_at: Callable[[int, int], Sequence[Block]], factor: int
    ) -> "Widths":
        """`blocks_at(hidden, seed)` builds it, and the wide one is `factor` times the narrow."""
        narrow, exponents = options.base_hidden if options.is_mup else options.hidden, None
        both = [_parameters(blocks_at(width, 0)) for width in (narrow, factor * narrow)]
        ranks = [
            {name: len(parameter.shape) for name, parameter in each.items() if parameter.is_trained}
            for each in both
        ]
        if ranks[0] != ranks[1]:
            raise ValueError(
                f"its parameters at hidden {narrow} are not those at {factor * narrow}"
            )
        if options.is_mup:
            exponents = mup.spread_exponents(
                lambda h, seed: _drawn(blocks_at(h, seed), seed), narrow
            )
        return cls(both[0], both[1], exponents)

    def filled_in(self, name: str, parameter: Parameter) -> Parameter:
        if not parameter.is_trained:
            return parameter
        narrow, wide = self.narrow[name].shape, self.wide[name].shape
        axes = tuple(axis for axis, (a, b) in enumerate(zip(narrow, wide, strict=True)) if a != b)
        return replace(parameter, width_axes=axes, base_shape=narrow if self.exponents else None)


class Network:
    """A built-in model. The network of a user's module overrides these methods."""

    # Whether it has torch parameters of its own, and so can train only one trial.
    holds_weights = False

    def __init__(
        self, options: Architecture, blocks: Sequence[Block], widths: Widths | None = None
    ) -> None:
        """Without `widths`, it is not known which axes grow."""
        self.options, self.blocks = options, blocks
        self.layers = {name: layer for block in blocks for name, layer in block.layers.items()}
        named = _parameters(blocks).items()
        described = [
            (name, widths.filled_in(name, parameter) if widths else parameter)
            for name, parameter in named
        ]
        # What muP multiplies the initial values by.
        self.initial_factors: dict[str, float] = {}
        if widths and widths.exponents:
            trained = {name: parameter for name, parameter in described if parameter.is_trained}
            ratio = options.hidden / options.base_hidden
            self.initial_factors = mup.initial_factors(trained, widths.exponents, ratio)
        self.layout = Layout(
            {name: parameter for name, parameter in described if parameter.is_trained}
        )
        self.frozen = Layout(
            {name: parameter for name, parameter in described if not parameter.is_trained}
        )
        self.dropouts = {
            f"{prefix}.{name}": (size, rate)
            for prefix, layer in self.layers.items()
            for name, (size, rate) in layer.dropouts(options.dropout).items()
            if rate
        }
        # Layers after the last one with a state need only the steps that are scored.
        with_state = [name for name, layer in self.layers.items() if layer.state_width]
        self._last_with_state = (with_state or list(self.layers))[-1]
        self.first, self.last = first_layer(blocks), [*self.layers.values()][-1]

    @classmethod
    def build(cls, task: Task, info: PackInfo) -> "Network":
        return stacked_network(info.curve.architecture, task)

    def initialize(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one trial's row of parameters, and its row of frozen values."""
        arrays = _drawn(self.blocks, seed)
        for name, parameter in _parameters(self.blocks).items():
            scale = self.options.init_scale if parameter.is_scaled else 1
            arrays[name] = arrays[name] * (scale * self.initial_factors.get(name, 1))
        return self.layout.pack(arrays), self.frozen.pack(arrays)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Any:
        """Map (trial or 1, time, batch, in) to (trial, call.keep, batch, out), or to `Logits`.

        If the first layer `takes_ids`, the inputs may also be ids, (trial or 1, time, batch).
        """
        keep, values = inputs.shape[1], cast(Any, inputs)
        for block in self.blocks:
            entering = values
            for prefix, layer in block.layers.items():
                keep = call.keep if prefix == self._last_with_state else keep
                inner = replace(call, keep=keep, scope=f"{prefix}.")
                own = self._weights_of(weights, prefix)
                if layer is self.last and call.outputs != "all" and self.has_logits:
                    values = layer.logits(own, values, inner)
                elif values.is_floating_point():
                    values = layer(own, values, inner)
                else:
                    values = layer.from_ids(own, values, inner)
            call.note(f"{block.name}/input", entering)
            call.note(f"{block.name}/branch", values)
            if block.residual:
                values = inner.last(entering) + values
        return values.some() if call.outputs == "some" and self.has_logits else values

    @property
    def has_logits(self) -> bool:
        """Whether it ends in a wide product with hidden values, which a loss can take in chunks."""
        return self.last is not self.first and self.last.output_width > FEW_CLASSES

    def constrain(self, weights: Weights) -> None:
        for prefix, layer in self.layers.items():
            layer.constrain(self._weights_of(weights, prefix))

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

    def own_convolution(self, length: int) -> int:
        """The width of a filter over time that no option describes, or 0."""
        return 0

    def state_size(self, length: int) -> int | None:
        """How many numbers the model carries from one step to the next, if that is known."""
        sizes = [layer.state_size(length) for layer in self.layers.values()]
        return None if None in sizes else sum(filter(None, sizes))

    def footprint(self, length: int) -> Footprint:
        activations = sum(layer.activations for layer in self.layers.values())
        recomputed = sum(layer.recomputed_at(length) for layer in self.layers.values())
        return Footprint(activations, self.frozen.size, recomputed=recomputed)

    def peaks(self, length: int, keep: int, is_gpu: bool) -> Peaks:
        """The peaks when a sequence's last `keep` steps are scored."""
        saved = gradients = working = 0.0
        given = returned = 1.0  # the shares of the steps that a layer gets, and that it returns
        for name, layer in self.layers.items():
            given, returned = returned, keep / length if name == self._last_with_state else returned
            given = returned if layer.state_size(length) == 0 else given
            if layer.is_lean and not is_gpu and not (layer is self.last and self.has_logits):
                continue
            # About half of a layer's work precedes its recurrence, and half follows it.
            own = layer.working * (given + returned) / 2 + layer.state_width * returned
            kept = layer.activations * given
            if is_gpu:
                kept = max(kept + layer.extra_on_gpu * given, layer.state_width * returned)
            # A CPU's kernels reuse one step's gradients, and a GPU's write out every step's.
            gradients = max(gradients, own / 2 + is_gpu * min(kept / 2, 4 * layer.state_width))
            saved += kept
            working = max(working, own)
        # A stack of blocks also holds the sequence that passes from one to the next.
        carried = self.options.hidden * ("encoder" in self.layers)
        return Peaks(saved + gradients, working + carried)

    def multiplications(self, length: int, keep: int) -> float:
        """About how many a sequence takes, when its last `keep` steps are scored."""
        total, steps = 0, length
        for name, layer in self.layers.items():
            is_last = name == self._last_with_state
            total += steps * layer.multiplications(steps, keep if is_last else steps)
            steps = keep if is_last else steps
        return total

    def _weights_of(self, weights: Weights, prefix: str) -> Weights:
        layer = self.layers[prefix]
        paths = {name: path_of(prefix, name) for name in layer.parameters} | dict(layer.borrowed)
        return {name: weights[path] for name, path in paths.items()}


def build_network(task: Task, info: PackInfo) -> Network:
    """Build the architecture of a resolved curve, whether it is built in or a user's."""
    return pkgutil.resolve_name(info.curve.architecture.network)(task, info)


def stacked_network(options: Architecture, task: Task) -> Network:
    """Build a built-in architecture whose options hold no `auto`, except perhaps `hidden`."""
    ends = task.input_size, task.output_size, task.symbolic, task.first_answer
    options = sized(
        options,
        lambda candidate: (
            candidate.hidden,
            Network(candidate, stack(candidate.built_at(candidate.hidden), *ends)).layout.size,
        ),
    )
    blocks = stack(options.built_at(options.hidden), *ends)
    network = Network(options, blocks, _widths(options, *ends))
    if not any(layer.state_width for layer in network.layers.values()):
        raise TypeError("An architecture's layer must set `state_width`, the width of its output.")
    return network


@lru_cache(256)
def _widths(options: Architecture, *ends: Any) -> Widths:
    # Much wider, because Mamba's rank grows only with every 16 units.
    return Widths.of(options, lambda hidden, _: stack(options.built_at(hidden), *ends), 32)


def path_of(layer: str, name: str) -> str:
    """A tensor's name in a network. A user's whole model is a layer with no name."""
    return f"{layer}.{name}" if layer else name


def _parameters(blocks: Sequence[Block]) -> dict[str, Parameter]:
    return {
        path_of(prefix, name): parameter
        for block in blocks
        for prefix, layer in block.layers.items()
        for name, parameter in layer.parameters.items()
    }


def _drawn(blocks: Sequence[Block], seed: int) -> Arrays:
    """The initial values as the layers draw them."""
    layers = (item for block in blocks for item in block.layers.items() if item[1].parameters)
    arrays: dict[str, np.ndarray] = {}
    for index, (prefix, layer) in enumerate(layers):
        drawn = layer.initialize(stream(seed, "weights", index))
        arrays |= {path_of(prefix, name): drawn[name] for name in layer.parameters}
    return arrays


def sized(
    options: Architecture, measure: Callable[[Architecture], tuple[int, int]]
) -> Architecture:
    """Replace `parameters: N` by the `hidden` that comes nearest to it.

    `measure` returns the first `hidden` that works, from the one it is given, and the size there.
    """
    if (wanted := options.parameters) is None:
        return options

    def at(hidden: int) -> Architecture:
        return options.model_copy(update={"hidden": hidden, "parameters": None})

    measured = cache(lambda hidden: measure(at(hidden)))

    widths = range(options.width_step, MAX_HIDDEN + 1, options.width_step)
    if not widths:
        raise InputError(
            f"architecture.parameters: with these options, {options.name} needs hidden to be a "
            f"multiple of {options.width_step:,}, and it is at most {MAX_HIDDEN:,}. Lower heads."
        )
    # From below, so that no user's module is built much larger than the one that is wanted.
    end = 1
    while end < len(widths) and measured(widths[end])[1] < wanted:
        end *= 2
    above = bisect.bisect_left(widths[:end], wanted, key=lambda width: measured(width)[1])
    around = map(measured, widths[max(above - 1, 0) : above + 1])
    nearest, size = min(around, key=lambda found: abs(found[1] - wanted))
    if abs(size - wanted) > SIZE_TOLERANCE * wanted:
        raise InputError(
            f"architecture.parameters: {options.name} cannot have about {wanted:,} parameters "
            f"here: the nearest is {size:,}, with hidden {nearest}. Ask for that many, "
            "or change layers."
        )
    return at(nearest)
