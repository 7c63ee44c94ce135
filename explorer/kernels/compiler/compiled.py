"""A device's loops as an autograd function, with what torch runs on the weights around them."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, fx
from torch.autograd.function import once_differentiable
from torch.fx.node import map_arg

from explorer.kernels.compiler.elements import NUMBERS
from explorer.kernels.compiler.lowering import Lowered
from explorer.kernels.compiler.moves import is_move, moved
from explorer.kernels.compiler.program import Program

# That an operation on weights runs trial by trial is no news to a user. Torch issues this warning
# only once the autograd function has returned, so no narrower filter catches it.
warnings.filterwarnings("ignore", "There is a performance drop")


class Loops(Protocol):
    """A device's loops for one program. Sequences are (trial or 1, time, batch, feature)."""

    # The places among the shared weights that make up the loops' own (trial, weight) operand.
    # The place 0 holds a zero.
    weight_places: Tensor

    def forward(
        self, weights: Tensor, inputs: Tensor, start: Tensor | None, keep: int, saving: bool
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The last `keep` outputs, and what `backward` needs. `start` is one step, or else zero."""

    def backward(
        self, saved: tuple[Tensor, ...], d_outputs: Tensor, to_inputs: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        """The gradients of the inputs, if wanted, and of the start; and the (trial, sum) sums."""


LoopsOf = Callable[[Program, torch.device], Loops]


class Compiled:
    def __init__(
        self,
        lowered: Lowered,
        program: Program,
        sum_places: dict[fx.Node, Tensor],
        loops: Loops,
        device: torch.device,
    ) -> None:
        self.program, self.loops, self._lowered, self._device = program, loops, lowered, device
        # The numbers that appear in matrices go first.
        places, numbers = loops.weight_places, lowered.elements.numbers
        self._numbers = torch.tensor(numbers, device=device)
        self._places = places.where(places < NUMBERS, places - NUMBERS + len(numbers)).to(device)
        self._constants: dict[fx.Node, Any] = {}
        self._d_weights = {name: node for name, node in lowered.trace.d_weights.items() if node}
        self._sum_places = {n: found.to(device) for n, found in self._folded(sum_places).items()}

    def run(
        self, weights: Mapping[str, Tensor], inputs: Tensor, start: Tensor | None, keep: int
    ) -> Tensor:
        operands = inputs, start, *weights.values()
        learns = any(operand is not None and operand.requires_grad for operand in operands)
        return _Recur.apply(
            self, list(weights), keep, learns and torch.is_grad_enabled(), *operands
        )

    def before(self, weights: list[Tensor]) -> Tensor:
        """The loops' own operand, (trial, weight)."""
        trials, values = len(weights[0]), self._evaluate(self._lowered.shared, weights, {})
        flat = [value.reshape(trials, -1).float() for value in values]
        return torch.cat([self._numbers.expand(trials, -1), *flat], 1).index_select(1, self._places)

    def after(self, weights: list[Tensor], sums: Tensor) -> dict[str, Tensor]:
        """The gradients of the weights that the step uses."""
        known = {}
        for node, places in self._sum_places.items():
            terms = sums.index_select(1, places.flatten()).view(-1, *places.shape)
            known[node] = terms[:, 0] if len(places) == 1 else terms.sum(1)
        gradients = self._evaluate([*self._d_weights.values()], weights, known)
        return dict(zip(self._d_weights, gradients, strict=True))

    def _folded(self, sum_places: dict[fx.Node, Tensor]) -> dict[fx.Node, Tensor]:
        """Apply the moves that follow a sum to its places. Most gradients then need no `vmap`."""
        values, results = self._lowered.trace.values, set(self._d_weights.values())
        places = {node: found.view(-1, *values[node].shape) for node, found in sum_places.items()}
        for node in self._lowered.trace.graph.nodes:
            source, *others = node.all_input_nodes or [None]
            is_simple = source in places and not others and isinstance(values.get(node), Tensor)
            if is_simple and is_move(node, values):
                terms = (moved(node, values, {source: term}.get) for term in places[source])
                places[node] = torch.stack([*terms])
        return {
            n: found
            for n, found in places.items()
            if n in results or n.users.keys() - places.keys()
        }

    def _evaluate(
        self, nodes: list[fx.Node], weights: list[Tensor], known: dict[fx.Node, Tensor]
    ) -> list[Tensor]:
        known = known | dict(zip(self._lowered.trace.weights, weights, strict=True))

        def one_trial(*given: Tensor) -> dict[fx.Node, Tensor]:
            values = dict(zip(known, given, strict=True))
            return {node: self._value(node, values) for node in nodes if node not in known}

        if not known.keys() >= set(nodes):
            known |= torch.vmap(one_trial)(*known.values())
        return [known[node] for node in nodes]

    def _value(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        if node not in self._lowered.variable:
            if node not in self._constants:
                self._constants[node] = self._lowered.trace.values[node].detach().to(self._device)
            return self._constants[node]
        if node not in values:
            given: Any = map_arg(
                (node.args, node.kwargs), lambda source: self._value(source, values)
            )
            values[node] = node.target(*given[0], **given[1])  # type: ignore[operator]
        return values[node]


class _Recur(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, compiled: Compiled, names: list[str], keep: int, saving: bool, *operands: Any
    ) -> Tensor:
        inputs, start, *weights = operands
        outputs, saved = compiled.loops.forward(
            compiled.before(weights), inputs, start, keep, saving
        )
        ctx.compiled, ctx.names = compiled, names
        ctx.save_for_backward(*weights, *saved)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        weights, saved = ctx.saved_tensors[: len(ctx.names)], ctx.saved_tensors[len(ctx.names) :]
        to_inputs, to_start = ctx.needs_input_grad[4:6]
        d_inputs, d_start, sums = ctx.compiled.loops.backward(saved, d_outputs, to_inputs)
        d_weights = map(ctx.compiled.after(list(weights), sums).get, ctx.names)
        return None, None, None, None, d_inputs, d_start if to_start else None, *d_weights
