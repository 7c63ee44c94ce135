"""Sorting a traced step into what the time loop must do, and what torch can do around it.

A node that depends on the weights alone runs before the loop, and may be any operation. The
gradient of a weight starts as a sum over the batch. The loop adds such sums up over time, and what
follows them, which is linear, runs once after it. All other nodes become `Elements`.
"""

import math
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg

from explorer.kernels.compiler.elements import NUMBERS, Elements
from explorer.kernels.compiler.functions import FUNCTIONS
from explorer.kernels.compiler.moves import is_move, moved, name_of
from explorer.kernels.compiler.tracing import NotCompiled, Trace

# Operations that read only their operand's shape.
_FACTORIES = {
    *("zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"),
}


class BatchSum(NamedTuple):
    """A sum over the batch, by one sequence's ids: of `left`, or of matrices left·rightᵀ."""

    # With `right`, both are (matrix, term, size), and the terms are added up too.
    left: Tensor
    right: Tensor | None = None
    # Without it, the axes of `left` that are summed over.
    axes: tuple[int, ...] = ()


class Lowered:
    """A trace as definitions of elements. The state's tensors lie flat, one after another."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.elements = trace, Elements(trace.batch)
        # The nodes of weights that the loop reads, whose entries are numbered in this order.
        self.shared: list[fx.Node] = []
        self.sums: dict[fx.Node, BatchSum] = {}
        # Nodes whose values depend on the weights, and those that follow a sum over the batch.
        self.variable, self._summed = set(trace.weights), set[fx.Node]()
        self._labels: dict[fx.Node, Any] = {}
        self._shared_labels: dict[fx.Node, Tensor] = {}
        self.inputs = self._given("input", [trace.inputs])
        self.state = self._given("state", trace.state)
        self.d_next = self._given("d_next", trace.d_next)
        for node in trace.graph.nodes:
            if node.op == "call_function":
                self._sort(node)
        self.next_state = self._flat(trace.next_state, trace.state)
        self.d_state = self._flat(trace.d_state, trace.state)
        self.d_inputs = self._flat([trace.d_inputs], [trace.inputs])

    def _given(self, name: str, nodes: list[fx.Node]) -> Tensor:
        shapes = [self.trace.values[node][:1].shape for node in nodes]
        sizes = [math.prod(shape) for shape in shapes]
        ids = self.elements.define(name, sum(sizes))
        for node, shape, own in zip(nodes, shapes, ids.split(sizes), strict=True):
            self._labels[node] = self.elements.of_every_sequence(own.view(shape), 0)
        return ids

    def _flat(self, nodes: list[Any], shaped_as: list[fx.Node]) -> Tensor:
        if self._summed.intersection(nodes):
            raise NotCompiled("mixes the sequences of a batch")
        zeros = [
            self.elements.number(0).expand(self.trace.values[node].shape) for node in shaped_as
        ]
        labels = [
            self._operand(node) if node else zero for node, zero in zip(nodes, zeros, strict=True)
        ]
        return torch.cat([self.elements.of_one_sequence(label)[0].flatten() for label in labels])

    def _sort(self, node: fx.Node) -> None:
        name, sources = name_of(node), node.all_input_nodes
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise NotCompiled(f"draws random numbers, with {name}")
        if name.endswith("_"):
            raise NotCompiled("writes to its input, its state or a buffer")
        if name in _FACTORIES:
            return
        on_sequences = any(source in self._labels for source in sources)
        if self._summed.intersection(sources):
            if on_sequences:
                raise NotCompiled("mixes the sequences of a batch")
            self._summed.add(node)
        elif on_sequences:
            result = self._lower(node, name)
            if isinstance(result, BatchSum):
                self.sums[node] = result
                self._summed.add(node)
            else:
                self._labels[node] = result
        if node in self._summed or self.variable.intersection(sources):
            self.variable.add(node)

    def _lower(self, node: fx.Node, name: str) -> Any:
        value, elements = self.trace.values[node], self.elements
        if node.target is operator.getitem:
            return self._labels[node.args[0]][node.args[1]]  # type: ignore[index]
        if is_move(node, self.trace.values):
            return moved(node, self.trace.values, self._operand)
        if name not in FUNCTIONS and not hasattr(self, f"_lower_{name}"):
            hint = f" along an axis (a{name} is covered)" * (name in ("max", "min"))
            raise NotCompiled(f"uses {name.strip('_')}{hint}")
        if isinstance(value, Tensor) and not self._is_exact_in_float32(node, name):
            raise NotCompiled(f"computes in {value.dtype}")
        operands: Any = map_arg(node.args, self._operand)
        options: Any = map_arg(node.kwargs, self._operand)
        if name in FUNCTIONS:
            result = FUNCTIONS[name](self._apply(value.shape), *operands, **options)
        else:
            result = getattr(self, f"_lower_{name}")(*operands, **options)
        if not isinstance(result, Tensor):
            return result
        if value.dtype == torch.bool and name in ("add", "_to_copy"):
            result = elements.apply("ne", result, 0)
        return result.reshape(value.shape)

    def _is_exact_in_float32(self, node: fx.Node, name: str) -> bool:
        """Whole numbers are, as long as they come from flags and not from rounding."""
        values = self.trace.values
        kind, source = values[node].dtype, values[node.all_input_nodes[0]].dtype
        if kind == torch.int64:
            is_rounded = source.is_floating_point and name != "where"
            return not is_rounded and not name.startswith("bitwise")
        return kind in (torch.float32, torch.bool)

    def _apply(self, shape: torch.Size) -> Any:
        """Operands are expanded first, since a step of a function may involve only weights."""

        def apply(operation: str, *operands: Any) -> Tensor:
            labels = (
                operand if isinstance(operand, Tensor) else self.elements.number(operand)
                for operand in operands
            )
            return self.elements.apply(operation, *(label.expand(shape) for label in labels))

        return apply

    def _operand(self, node: fx.Node) -> Any:
        if node in self._labels:
            return self._labels[node]
        if node not in self._shared_labels:
            self._shared_labels[node] = self._share(node, self.trace.values[node])
        return self._shared_labels[node]

    def _share(self, node: fx.Node, value: Tensor) -> Tensor:
        """Label a value that does not depend on the sequences."""
        if node in self.variable and is_move(node, self.trace.values):
            return moved(node, self.trace.values, self._operand)
        if "empty" in name_of(node) or not value.numel():
            return self.elements.number(0).expand(value.shape)
        flat = value.flatten()
        if node not in self.variable and (flat == flat[0]).all():
            return self.elements.number(flat[0].item()).expand(value.shape)
        places = torch.arange(len(flat)).view(value.shape)
        if (axis := self.elements.batch_axis(value.shape)) is not None:
            places = torch.cat([places.chunk(self.trace.batch, axis)[0]] * self.trace.batch, axis)
            if not flat[places].allclose(value, 0, 0, equal_nan=True):
                raise NotCompiled("treats the sequences of a batch differently")
        first = NUMBERS + sum(self.trace.values[earlier].numel() for earlier in self.shared)
        self.shared.append(node)
        return -1 - first - places

    def _lower__to_copy(self, labels: Tensor, **_: Any) -> Tensor:
        return labels

    def _lower_constant_pad_nd(self, labels: Tensor, pad: list[int], value: float = 0) -> Tensor:
        return torch.constant_pad_nd(labels, pad, int(self.elements.number(value)))

    def _lower_sum(self, labels: Tensor, dim: Any = None, *_: Any, **__: Any) -> Any:
        axes = _axes(labels, dim)
        if self.elements.batch_axis(labels.shape) not in axes:
            return self.elements.reduce("sum", labels, axes)
        return BatchSum(self.elements.of_one_sequence(labels)[0], axes=tuple(axes))

    def _lower_mean(self, labels: Tensor, dim: Any = None, *_: Any, **__: Any) -> Tensor:
        total = self.elements.reduce("sum", labels, _axes(labels, dim))
        return self.elements.apply("mul", total, total.numel() / labels.numel())

    def _lower_var_mean(
        self,
        labels: Tensor,
        dim: Any = None,
        correction: float | None = None,
        keepdim: bool = False,
    ) -> Any:
        f, axes, mean = self.elements.apply, _axes(labels, dim), self._lower_mean(labels, dim)
        centred = f("sub", labels, mean)
        freedom = labels.numel() // mean.numel() - (1 if correction is None else correction)
        squares = self.elements.reduce("sum", f("mul", centred, centred), axes)
        results = f("mul", squares, 1 / freedom if freedom > 0 else math.inf), mean
        return [result if keepdim else result.squeeze(axes) for result in results]

    def _lower_var(self, *operands: Any, **options: Any) -> Tensor:
        return self._lower_var_mean(*operands, **options)[0]

    def _lower_amax(self, labels: Tensor, dim: Any = None, *_: Any) -> Tensor:
        f, axes = self.elements.apply, _axes(labels, dim)
        has_nan = self.elements.reduce("sum", f("ne", labels, labels), axes)
        return f("where", has_nan, math.nan, self.elements.reduce("amax", labels, axes))

    def _lower_amin(self, labels: Tensor, dim: Any = None, *_: Any) -> Tensor:
        f = self.elements.apply
        return f("mul", self._lower_amax(f("mul", labels, -1), dim), -1)

    def _lower_addmm(
        self, bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1
    ) -> Any:
        if isinstance(product := self._lower_mm(left, right), BatchSum):
            raise NotCompiled("mixes the sequences of a batch")
        f = self._apply(product.shape)
        return f("add", f("mul", bias, beta), f("mul", product, alpha))

    def _lower_mm(self, left: Tensor, right: Tensor) -> Any:
        return self._lower_bmm(left[None], right[None])

    def _lower_bmm(self, left: Tensor, right: Tensor) -> Any:
        elements = self.elements
        axes = elements.batch_axis(left.shape), elements.batch_axis(right.shape)
        if axes == (2, 1):
            return BatchSum(
                elements.of_one_sequence(left.mT)[0], elements.of_one_sequence(right)[0]
            )
        if axes == (1, None) and (right < 0).all():
            return torch.stack([*map(elements.multiply, left, right)])
        if axes == (None, 2) and (left < 0).all():
            return self._lower_bmm(right.mT, left.mT).mT
        if axes != (0, 0):
            raise NotCompiled("mixes the sequences of a batch")
        # Both matrices belong to a sequence.
        return elements.reduce("sum", elements.apply("mul", left[..., None], right[:, None]), [2])


def _axes(labels: Tensor, dim: list[int] | None) -> list[int]:
    return sorted(axis % labels.dim() for axis in dim or range(labels.dim()))
