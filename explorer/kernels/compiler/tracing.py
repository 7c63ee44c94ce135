"""Tracing one step of a cell together with its gradient, by torch's own tracer and autograd."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_structure, tree_unflatten

from explorer.kernels.limits import DoesNotFit

State = Tensor | tuple[Tensor, ...] | list[Tensor]
# One trial's weights, (batch, input) inputs and the state (None at first) to the new state.
Step = Callable[[Mapping[str, Tensor], Tensor, Any], State]

# The batch of a trace is a prime that divides no other size, so that its axis is always known.
_PRIMES = 53, 59, 61, 67, 71, 73, 79
# The operations that torch rewrites in simpler ones for us, besides its core set.
_REWRITTEN = (
    *("mv", "elu", "gelu", "leaky_relu", "hardtanh", "relu6", "_prelu_kernel"),
    *("native_layer_norm", "_softmax", "_log_softmax", "linalg_vector_norm"),
)


class NotCompiled(DoesNotFit):
    """The compiler does not cover a cell. The message continues "The cell is not compiled: it"."""


class Trace(NamedTuple):
    """The graph of (weights, x, state, ∂next) → (next, ∂x, ∂state, ∂weights), all as flat lists."""

    graph: fx.Graph
    # What each node held when it was traced.
    values: dict[fx.Node, Any]
    batch: int
    weights: list[fx.Node]
    inputs: fx.Node
    state: list[fx.Node]
    d_next: list[fx.Node]
    next_state: list[fx.Node]
    # A gradient is None where the step does not depend on the tensor.
    d_inputs: fx.Node | None
    d_state: list[fx.Node | None]
    d_weights: dict[str, fx.Node | None]


def items_of(state: State) -> list[Tensor]:
    return tree_leaves(state)


def like(state: State, items: Any) -> State:
    """These tensors in the same containers as `state`."""
    return tree_unflatten(items, tree_structure(state))


def trace(
    step: Step, weights: Mapping[str, Tensor], trained: Collection[str], input_size: int
) -> Trace:
    """Trace a step after the first. Raises `NotCompiled` if no single graph can stand for it."""
    from torch.fx.experimental.proxy_tensor import make_fx

    device = next(iter(weights.values())).device
    tensors = [*weights.values(), *_state(step, weights, torch.ones(2, input_size).to(device))[1]]
    sizes = {input_size, *(size for tensor in tensors for size in tensor.shape)}
    batch = next((prime for prime in _PRIMES if all(size % prime for size in sizes)), _PRIMES[0])
    inputs = torch.rand(batch, input_size, generator=torch.Generator().manual_seed(0)).to(device)
    example, state = _state(step, weights, inputs)

    def joint(*flat: Tensor) -> list[Tensor | None]:
        given = dict(zip(weights, flat, strict=False))
        x, *rest = flat[len(weights) :]
        before, d_next = rest[: len(state)], rest[len(state) :]
        after = items_of(step(given, x, like(example, before)))
        if [item.shape for item in after] != [item.shape for item in before]:
            raise NotCompiled("changes the shape of its state from step to step")
        outputs = [pair for pair in zip(after, d_next, strict=True) if pair[0].requires_grad]
        leaves = [x, *before, *(given[name] for name in trained)]
        results, gradients = zip(*outputs, strict=True)
        return [*after, *torch.autograd.grad(results, leaves, gradients, allow_unused=True)]

    leaves = [
        weight.detach().clone().requires_grad_(name in trained) for name, weight in weights.items()
    ]
    leaves += [tensor.clone().requires_grad_() for tensor in (inputs, *state)]
    operands = [item.detach() for item in leaves] + [torch.ones_like(item) for item in state]
    with torch.enable_grad():
        recorded = make_fx(joint)(*leaves, *operands[len(leaves) :])
    # A second pass replaces in-place operations, which cannot be done under autograd.
    pure = make_fx(torch.func.functionalize(recorded), _rewrites(batch))(*operands)
    pure.graph.eliminate_dead_code()
    interpreter = fx.Interpreter(pure, garbage_collect_values=False)
    interpreter.run(*operands)
    given = iter(pure.graph.find_nodes(op="placeholder"))
    results: Any = iter(pure.graph.output_node().args[0])  # type: ignore[arg-type]
    return Trace(
        pure.graph,
        interpreter.env,
        batch,
        weights=_take(given, weights),
        inputs=next(given),
        state=_take(given, state),
        d_next=_take(given, state),
        next_state=_take(results, state),
        d_inputs=next(results),
        d_state=_take(results, state),
        d_weights=dict(zip(trained, results, strict=True)),
    )


def _take(source: Iterator[Any], as_many_as: Collection[Any]) -> list[Any]:
    return [next(source) for _ in as_many_as]


@torch.no_grad()
def _state(step: Step, weights: Mapping[str, Tensor], inputs: Tensor) -> tuple[State, list[Tensor]]:
    """The state after one step, and its tensors."""
    state = step(weights, inputs, None)
    for item in (items := items_of(state)):
        if not isinstance(item, Tensor) or item.dtype != torch.float32:
            kind = item.dtype if isinstance(item, Tensor) else type(item).__name__
            raise NotCompiled(f"keeps a value of type {kind} in its state")
        if item.shape[:1] != inputs.shape[:1]:
            raise NotCompiled("keeps a tensor in its state whose first axis is not the batch")
    return state, [item.contiguous() for item in items]


@cache
def _rewrites(batch: int) -> dict[Any, Callable[..., Any]]:
    """Torch's decompositions, for operations on sequences. Those on weights alone stay whole."""
    from torch._decomp import core_aten_decompositions, get_decompositions

    def on_sequences(rewrite: Callable[..., Any]) -> Callable[..., Any]:
        def run(*operands: Any, **options: Any) -> Any:
            sizes = (
                size for tensor in operands if isinstance(tensor, Tensor) for size in tensor.shape
            )
            has_batch = any(size % batch == 0 for size in sizes)
            return rewrite(*operands, **options) if has_batch else NotImplemented

        return run

    table = dict(core_aten_decompositions().items())
    table |= get_decompositions([getattr(torch.ops.aten, name) for name in _REWRITTEN])
    return {operation: on_sequences(rewrite) for operation, rewrite in table.items()}
