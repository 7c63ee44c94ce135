"""A user's torch.nn.Module as a layer. Alone, it is called as plain torch calls it."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from explorer.custom.adapters.packed_module import called_with, run_packed
from explorer.custom.code.options import CustomArchitecture
from explorer.errors import InputError
from explorer.kernels.one_trial import OnKernels
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights
from explorer.models.network import PackInfo
from explorer.models.parameters import Parameter, as_reals, shaped_like
from explorer.training.shared_state import load
from explorer.training.state import restored

KEYS = "A whole model goes under `name`, a layer under `mixer`, and one step under `cell`."


class Context(NamedTuple):
    info: PackInfo
    # The length of the training sequences.
    length: int
    # Whether a pack holds the weights. Otherwise the module trains on its own parameters.
    is_packed: bool
    # Whether the module is known to be a pure function of its tensors.
    is_pure: Callable[[], bool]
    # The layer's place in the stack, from 0.
    layer_idx: int | None = None


class ModuleLayer(Layer):
    """A whole model. Only packs and probes put other weights in the place of its own.

    In `parameters` a scalar or a complex tensor is a vector of reals. A pack holds buffers too.
    """

    maps_to_output: ClassVar[bool] = True
    activations = 0

    def __init__(self, options: Any, input_size: int, output_size: int, context: Context) -> None:
        self.options, self.context = cast(CustomArchitecture, options), context
        self.input_size, self.output_size, self._has_trained = input_size, output_size, False
        self.module = module = self._build()
        # A part that the constructor put in evaluation mode is meant to stay there.
        self._frozen_parts = [part for part in module.modules() if part.training < module.training]
        self.takes_ids = getattr(module, "takes_ids", False) is True
        if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
            blank = torch.zeros(2, context.length, input_size)
            module.eval()(blank[..., 0].long() if self.takes_ids else blank)
        module.to(context.info.device)
        self.start_training()
        named = module.named_parameters()
        self.trained = {
            name: parameter
            for name, parameter in named
            if parameter.requires_grad and parameter.numel()
        }
        self.parameters = {
            name: Parameter(tuple(as_reals(tensor).shape), is_trained=name in self.trained)
            for name, tensor in (
                self.trained | (self.tensors() if context.is_packed else {})
            ).items()
        }

    def tensors(self) -> dict[str, Tensor]:
        named = (*self.module.named_parameters(), *self.module.named_buffers())
        return {name: tensor for name, tensor in named if tensor.numel()}

    def initialize(self, rng: np.random.Generator) -> Arrays:
        tensors = self.tensors()
        return {n: as_reals(tensors[n].detach()).double().cpu().numpy() for n in self.parameters}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.last(self._outputs(weights, inputs, call).transpose(1, 2))

    def from_ids(self, weights: Weights, ids: Tensor, call: Call) -> Tensor:
        return self(weights, ids, call)

    def start_training(self) -> None:
        self.module.train()
        for part in self._frozen_parts:
            part.eval()

    def untrained(self) -> list[str]:
        """The parameters that got a gradient, but that the optimizer does not have."""
        return [
            name
            for name, parameter in self.module.named_parameters()
            if parameter.grad is not None
            and parameter.numel()
            and parameter is not self.trained.get(name)
        ]

    def _build(self) -> nn.Module:
        return self._constructed(self.input_size, self.output_size)

    def _constructed(self, *sizes: int) -> nn.Module:
        options, (curve, files, *_) = self.options, self.context.info
        supplied = {"memory": curve.memory, "layer_idx": self.context.layer_idx}
        try:
            module = load(options.user_code, files)(*sizes, **options.keywords(**supplied))
        except TypeError as error:
            error.add_note(
                f"Under `{options.key}`, it is built as Class{options.signature}. {KEYS}"
            )
            raise
        if not isinstance(module, nn.Module):
            raise InputError(f"{options.name} is no torch.nn.Module. Make it a subclass of one.")
        return module

    def _outputs(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        """Map (trial or 1, time, batch, input) to (trial, batch, time, output)."""
        if self.context.is_packed:
            return self._packed(weights, inputs, call)
        sequences = _batch_first(inputs)
        if call.trace is not None:
            return self._probed(weights, sequences[0])[None]
        has_trained, self._has_trained = self._has_trained, self._has_trained or call.training
        try:
            with self._on_kernels(call):
                return self._checked(self.module(sequences[0]), sequences[0])[None]
        except TypeError as error:
            if self.maps_to_output and "positional argument" in str(error):
                error.add_note(KEYS)
            raise
        except torch.linalg.LinAlgError:
            if not has_trained:  # on the initial weights, it is a mistake
                raise
            # On later ones, it is how a matrix inverse or a decomposition diverges.
            shape = *sequences.shape[:3], self.output_size
            return sequences.float().new_full(shape, math.nan).requires_grad_(call.training)

    def _packed(
        self, weights: Weights, inputs: Tensor, call: Call, keeps_layout: bool = False
    ) -> Tensor:
        sequences = _batch_first(inputs, keeps_layout)
        mode, module = self._on_kernels(call, keeps_layout), self.module.train(call.training)
        checked = partial(self._checked, sequences=sequences.detach()[0])
        return run_packed(module, weights, self.trained, sequences, mode, checked)

    def _on_kernels(self, call: Call, keeps_layout: bool = False) -> AbstractContextManager[Any]:
        """Watching a module's calls takes time, so it is done only where there are kernels."""
        if call.kernels.chosen == "reference":
            return nullcontext()
        return OnKernels(call.kernels, self.context.is_packed, keeps_layout)

    def _probed(self, weights: Weights, sequences: Tensor) -> Tensor:
        """Run on a probe's float64 weights, with no dropout."""
        module = self.module
        named = (*module.named_parameters(), *module.named_buffers())
        tensors = {name: tensor.double() for name, tensor in named if tensor.dtype == torch.float32}
        tensors |= {
            name: shaped_like(parameter, weights[name])[0]
            for name, parameter in self.trained.items()
        }
        for name, original in named:
            vars(tensors.get(name, original)).update(vars(original))
        with restored(module):
            # Not `eval()`, which may fold weights into one another.
            for part in module.modules():
                part.training = False
            outputs, _ = called_with(module, tensors, sequences)
        return self._checked(outputs, sequences)

    def _checked(self, outputs: Any, sequences: Tensor) -> Tensor:
        wanted = (*sequences.shape[:2], self.output_size)
        if isinstance(outputs, Tensor) and outputs.shape == wanted:
            dtype = sequences.dtype if sequences.is_floating_point() else torch.get_default_dtype()
            is_other_float = outputs.is_floating_point() and outputs.dtype != dtype
            return outputs.to(dtype) if is_other_float else outputs
        first, last = ("input", "output") if self.maps_to_output else ("hidden", "hidden")
        raise InputError(
            f"{self.options.name} maps (batch, time, {first}) = {tuple(sequences.shape)} to "
            f"{described(outputs)}. Return one tensor of (batch, time, {last}) = {wanted}."
        )


def _batch_first(inputs: Tensor, keeps_layout: bool = False) -> Tensor:
    """A copy, since the module may write to its inputs. One that keeps their layout does not."""
    turned = inputs.transpose(1, 2)
    return turned if keeps_layout else turned.clone(memory_format=torch.contiguous_format)


def described(value: Any) -> str:
    return str(tuple(value.shape)) if isinstance(value, Tensor) else f"a {type(value).__name__}"
