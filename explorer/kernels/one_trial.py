"""Running one trial's batch-first PyTorch on the kernels, which take all of a pack's trials.

A user's module is written for one trial, and `torch.vmap` runs it for a pack. Inside `OnKernels`, a
call to `explorer.ops` steps out of `vmap` and into a kernel. On a CPU, so do the linear maps and
norms around it, which keeps the sequences in the kernels' layout from end to end.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from explorer.errors import NotPackable
from explorer.kernels import Kernels

Operation = Callable[..., Tensor]

_RESHAPES: dict[Any, Any] = {Tensor.view: Tensor.reshape, Tensor.view_as: Tensor.reshape_as}
_BY_LAYOUT = {"view_as_complex", "as_strided", "stride", "is_contiguous", "__setitem__"}
_BY_LAYOUT |= {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow", "and", "or")
}


def on_kernels(sequences: int) -> Callable[[Operation], Operation]:
    """Turn `operation(kernels, ...)` on a pack into a function of one trial's tensors.

    Its first few operands, and its result, are `sequences`. Outside `OnKernels`, it is plain.
    """

    def decorate(operation: Operation) -> Operation:
        def batch_first(kernels: Kernels, *operands: Any) -> Tensor:
            turned = _each(lambda operand: operand.transpose(1, 2), operands[:sequences])
            return operation(kernels, *turned, *operands[sequences:]).transpose(1, 2)

        @wraps(operation)
        def for_one_trial(*operands: Any) -> Tensor:
            if has_torch_function(tensors := _tensors(operands)):
                return handle_torch_function(for_one_trial, tensors, *operands)
            return _ordinary(_alone(partial(batch_first, Kernels()), *operands))

        for_one_trial.for_pack = batch_first  # type: ignore[attr-defined]
        return for_one_trial

    return decorate


class OnKernels(TorchFunctionMode):
    """With `keeps_layout`, sequences are not contiguous, and a `view` of them may be a copy."""

    def __init__(self, kernels: Kernels, is_packed: bool, keeps_layout: bool = False) -> None:
        super().__init__()
        self._kernels, self._is_packed, self._keeps_layout = kernels, is_packed, keeps_layout
        self.saw_ops = False
        # Whether any call so far would have gone wrong with `keeps_layout`.
        self.needs_plain_layout = False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _depends_on_layout(func, kwargs):
            self.needs_plain_layout = True
            if self._keeps_layout:
                raise NotPackable(f"it calls {func.__name__} at some steps only")
        if hasattr(func, "for_pack"):
            self.saw_ops = True
            if not _are_float32(args):
                self._kernels.note_reference("The kernels of explorer.ops take only float32")
            elif not self._is_packed and _is_transformed():
                self._kernels.note_reference(
                    "The kernels of explorer.ops cannot run under checkpoint or torch.func"
                )
            elif self._kernels.chosen != "reference":
                result = self._run(func, *args)
                return result if self._keeps_layout else _ordinary(result)
        elif self._keeps_layout and func in _RESHAPES:
            with suppress(RuntimeError):
                return func(*args)
            return _RESHAPES[func](*args)
        elif self._keeps_layout and func in _AROUND:
            found = _AROUND[func](*args, **kwargs)
            if found and _are_float32(found[1:]):
                return self._run(*found)
        return func(*args, **kwargs)

    def _run(self, function: Any, *operands: Any) -> Tensor:
        operation = partial(function.for_pack, self._kernels)
        if self._is_packed:
            return _AcrossTrials.apply(operation, *operands)
        result = _alone(operation, *operands)
        return _TwiceDifferentiable.apply(function, self._kernels, result, *operands)


def _is_transformed() -> bool:
    """A checkpoint runs again outside the mode, and must then save the same tensors."""
    has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    return has_hooks or torch._C._are_functorch_transforms_active()


def _depends_on_layout(function: Any, options: dict[str, Any]) -> bool:
    name = getattr(function, "__name__", "")
    writes = name.endswith("_") and not name.endswith("__")
    writes = writes or bool(options.get("inplace")) or options.get("out") is not None
    return writes or name in _BY_LAYOUT or (function in _RESHAPES and bool(options))


def _ordinary(result: Tensor) -> Tensor:
    """A contiguous tensor that is no view, so that it can be written to."""
    return result.reshape(-1).clone().view(result.shape)


class _AcrossTrials(torch.autograd.Function):
    """Only its rule for `vmap` matters, in which autograd records the kernel as anywhere else."""

    @staticmethod
    def forward(operation: Operation, *operands: Any) -> Tensor:
        return _alone(operation, *operands)  # of operands that no weight has touched

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Any, operation: Operation, *operands: Any) -> tuple[Tensor, int]:
        def trials_first(operand: Any, axis: int | None) -> Any:
            if axis is not None:
                return operand.movedim(axis, 0) if axis else operand
            is_shared = isinstance(operand, Tensor)
            return operand.expand(info.batch_size, *operand.shape) if is_shared else operand

        return operation(*map(trials_first, operands, axes[1:])), 0


class _TwiceDifferentiable(torch.autograd.Function):
    """Passes on a kernel's result. A gradient that needs a graph comes from the reference."""

    @staticmethod
    def forward(
        ctx: Any, function: Operation, kernels: Kernels, result: Tensor, *operands: Any
    ) -> Tensor:
        ctx.function, ctx.kernels = function, kernels
        ctx.others = [None if isinstance(operand, Tensor) else operand for operand in operands]
        ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in operands))
        return result

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return None, None, d_result, *[None] * len(ctx.others)
        ctx.kernels.note_reference("The kernels of explorer.ops have no second derivative")
        # Views, or an operand that was computed from another would count twice.
        operands = [
            other if tensor is None else tensor.view_as(tensor)
            for tensor, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        needed = ctx.needs_input_grad[3:]
        result = _alone(partial(ctx.function.for_pack, Kernels()), *operands)
        wanted = list(compress(operands, needed))
        found = iter(
            torch.autograd.grad(result, wanted, d_result, create_graph=True, allow_unused=True)
        )
        return None, None, None, *(next(found) if is_needed else None for is_needed in needed)


def _alone(operation: Operation, *operands: Any) -> Tensor:
    return operation(*_each(lambda operand: operand[None], operands))[0]


def _each(function: Callable[[Tensor], Tensor], operands: Any) -> list[Any]:
    return [function(operand) if isinstance(operand, Tensor) else operand for operand in operands]


def _tensors(operands: Any) -> tuple[Tensor, ...]:
    return tuple(operand for operand in operands if isinstance(operand, Tensor))


def _are_float32(operands: Any) -> bool:
    return all(tensor.dtype == torch.float32 and tensor.numel() for tensor in _tensors(operands))


@on_kernels(sequences=1)
def _linear(kernels: Kernels, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return kernels.linear(inputs, weight, bias)


@on_kernels(sequences=1)
def _normalize(
    kernels: Kernels, inputs: Tensor, gain: Any, shift: Any, centre: bool, epsilon: float
) -> Tensor:
    if not isinstance(gain, Tensor):
        gain = inputs.new_full((len(inputs), inputs.shape[-1]), 1.0 if gain is None else gain)
    return kernels.normalize(inputs, gain, shift, centre=centre, epsilon=epsilon)


# Each of these takes a torch function's own arguments, and returns the call that stands for it.
def _for_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    fits = input.dim() == 3 and weight.shape[1:] == input.shape[2:]
    return (
        fits and (bias is None or bias.shape == weight.shape[:1]) and (_linear, input, weight, bias)
    )


def _for_layer_norm(
    input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    fits = input.dim() >= 3 and tuple(normalized_shape) == input.shape[-1:]
    return fits and (_normalize, input, weight, bias, True, float(eps))


def _for_rms_norm(input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    fits = _for_layer_norm(input, normalized_shape)
    return fits and (_normalize, input, weight, None, False, float(eps))


def _for_normalize(
    input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Any = None
) -> Any:
    """x/max(‖x‖, ε) is x/√(‖x‖² + ε²) to float32's precision, unless ‖x‖ is below 3,000 ε."""
    size, is_last = input.shape[-1], dim in (-1, input.dim() - 1)
    fits = input.dim() >= 3 and is_last and p == 2 and eps == 1e-12 and out is None
    return fits and (_normalize, input, size**-0.5, None, False, eps**2 / size)


_AROUND: dict[Any, Callable[..., Any]] = {
    functional.linear: _for_linear,
    functional.layer_norm: _for_layer_norm,
    functional.rms_norm: _for_rms_norm,
    functional.normalize: _for_normalize,
}
