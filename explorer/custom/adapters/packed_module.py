"""A user's module run for many trials at once, by `torch.func.vmap`.

That equals training each trial alone only if the module is a pure function of its parameters,
buffers and inputs. Whatever suggests otherwise, at any step, raises `NotPackable`, and the trials
then start again one at a time.
"""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor, nn

from explorer.custom.adapters.unfused_cells import Unfused
from explorer.errors import NotPackable
from explorer.models.layer import Weights
from explorer.models.parameters import as_reals, shaped_like
from explorer.training.state import held_by, reachable, watch

_TRAINED_TYPES = torch.float32, torch.complex64
# The attributes that torch.nn.Buffer sets.
_BY_TORCH = frozenset({"_is_buffer", "persistent"})
# These only say how a parameter is to be initialised or updated.
_MARKS = frozenset({"_no_weight_decay", "_optim", "_recurrent", "_no_reinit", "_is_hf_initialized"})
# A pack keeps buffers in float32, which holds whole numbers exactly up to here.
_LARGEST_WHOLE = 2**24
# Under vmap these see a wrapper and not the tensor, so they answer wrongly or do nothing.
_AUTOGRAD_INTERNALS = frozenset(
    {"data", "grad", "grad_fn", "requires_grad", "requires_grad_", "is_leaf", "_version", "_base"}
    | {"register_hook", "retain_grad", "backward", "data_ptr", "untyped_storage"}
)


def run_packed(
    module: nn.Module,
    weights: Weights,
    trained: Collection[str],
    sequences: Tensor,
    mode: AbstractContextManager[Any],
    checked: Callable[[Any], Tensor],
) -> Tensor:
    """Map (trial or 1, batch, time, input) to each trial's `checked` outputs, inside `mode`."""
    buffers = {name: tensor for name, tensor in module.named_buffers() if tensor.numel()}
    originals = dict(module.named_parameters()) | buffers
    tensors = {name: shaped_like(originals[name], rows) for name, rows in weights.items()}
    # Copies, because writing a buffer back would mark all the frozen row's views as changed.
    tensors |= {name: tensor.clone() for name, tensor in tensors.items() if name not in trained}
    has_changed = watch(
        (module, [tensor for name, tensor in tensors.items() if name not in buffers])
    )

    def one_trial(given: dict[str, Tensor], inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        with mode, Guard():
            outputs, assigned = called_with(module, given, inputs)
        if assigned.keys() - buffers.keys():
            raise NotPackable("it assigns to a parameter in forward")
        return checked(outputs), {name: given[name] for name in buffers} | assigned

    is_shared = len(sequences) == 1 and bool(tensors)
    mapped = torch.func.vmap(one_trial, (0, None if is_shared else 0), randomness="same")
    with _blamed_on_vmap():
        outputs, updated = mapped(tensors, sequences[0] if is_shared else sequences)
    if has_changed():
        raise NotPackable("it changes an attribute or a parameter in forward")
    for name, values in updated.items() if module.training else ():
        if values.shape != tensors[name].shape or not _fits_float32(values):
            raise NotPackable(f"its buffer {name} changes its shape or outgrows float32")
        weights[name].copy_(as_reals(values.detach()).view_as(weights[name]))
    return outputs


def called_with(
    module: nn.Module, tensors: Mapping[str, Tensor], *arguments: Any
) -> tuple[Any, dict[str, Tensor]]:
    """Run the module on these tensors in place of its own. Also return any that it assigned anew.

    `functional_call` alone would not restore a layer that the module holds under two names.
    """
    names = {
        id(tensor): name for name, tensor in (*module.named_parameters(), *module.named_buffers())
    }
    places = {
        f"{prefix}.{attribute}".lstrip("."): names[id(tensor)]
        for prefix, part in module.named_modules()
        for attribute, tensor in (*part._parameters.items(), *part._buffers.items())
        if names.get(id(tensor)) in tensors
    }
    held = {place: tensors[name] for place, name in places.items()}
    outputs = torch.func.functional_call(module, held, arguments, tie_weights=False)
    return outputs, {name: held[at] for at, name in places.items() if held[at] is not tensors[name]}


def check_structure(module: nn.Module) -> None:
    """Raise `NotPackable` if the module holds anything that a pack cannot give each trial."""
    parts, parameters = list(module.modules()), list(module.parameters())
    for part in (part for part in parts if isinstance(part, nn.RNNBase)):
        raise NotPackable(f"torch.func.vmap cannot run {type(part).__name__}")
    methods = {method for part in parts for method in (type(part).train, type(part).eval)}
    if methods - {nn.Module.train, nn.Module.eval} or not all(part.training for part in parts):
        raise NotPackable("it sets its own training modes")
    hooks = [
        value for part in parts for name, value in vars(part).items() if name.endswith("ward_hooks")
    ]
    hooks += [part._forward_pre_hooks or part._backward_pre_hooks for part in parts]
    hooks += [
        parameter._backward_hooks or parameter._post_accumulate_grad_hooks
        for parameter in parameters
    ]
    if any(hooks):
        raise NotPackable("it has hooks")
    held = [*parameters, *module.buffers()]
    attributes = {name for tensor in held for name in vars(tensor)} - _BY_TORCH - _MARKS
    if attributes or any(type(tensor) not in (nn.Parameter, Tensor) for tensor in held):
        raise NotPackable("a parameter or buffer has attributes or a class of its own")
    if not all(map(_fits_float32, held)):
        raise NotPackable("it has tensors that are sparse or not float32")
    items = list(reachable(module))
    storages = [
        item.untyped_storage() for item in items if isinstance(item, Tensor) and _is_dense(item)
    ]
    addresses = [storage.data_ptr() for storage in storages if storage.size()]
    registries = {id(registry) for part in parts for registry in (part._parameters, part._buffers)}
    elsewhere = {
        id(reference)
        for item in items
        if id(item) not in registries
        for reference in held_by(item) or ()
    }
    if len(set(addresses)) < len(addresses) or not elsewhere.isdisjoint(map(id, held)):
        raise NotPackable("it keeps a second reference to a parameter or buffer")
    if hidden := [item for item in items if held_by(item) is None]:
        raise NotPackable(f"it holds a {type(hidden[0]).__name__}, which may have state")


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided


def _fits_float32(tensor: Tensor) -> bool:
    if not _is_dense(tensor) or tensor.is_floating_point() or tensor.is_complex():
        return _is_dense(tensor) and tensor.dtype in _TRAINED_TYPES
    return not tensor.numel() or bool(tensor.long().abs().max() < _LARGEST_WHOLE)


class Guard(Unfused):
    """Sees each torch call of the module, and refuses those that a pack would get wrong."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "")
        if name in _AUTOGRAD_INTERNALS:
            raise NotPackable(f"it uses a tensor's `{name}`")
        return super().__torch_function__(func, _, args, kwargs)


@contextmanager
def _blamed_on_vmap() -> Iterator[None]:
    """If the error is the module's own, a trial that runs alone will raise it again."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            yield
    except (NotPackable, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = shorten(str(error).split(". ")[0].partition("\n")[0], 120, placeholder="…")
        raise NotPackable(f"torch.func.vmap cannot run it: {cause}") from error
