"""A user's torch.nn.Module as the network of a single trial, called as plain torch calls it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from explorer.custom.loading import load
from explorer.custom.options import CustomArchitecture
from explorer.custom.seeding import seeded
from explorer.custom.state import restored
from explorer.errors import InputError, NotPackable
from explorer.models.call import Call
from explorer.models.layer import Weights
from explorer.models.network import Footprint, Network, PackInfo
from explorer.models.parameters import Layout, as_reals, shaped_like
from explorer.models.stacking import Block
from explorer.tasks import Task
from explorer.tasks.streams import stream


class ModuleNetwork(Network):
    """The module trains on its own parameters. Only probes put other weights in their place.

    In `layout` and `frozen` a scalar or a complex tensor is a vector of reals. Buffers are frozen.
    """

    holds_weights = True

    def __init__(self, task: Task, info: PackInfo) -> None:
        curve, files, device, seed, _ = self._info = info
        options, memory = cast(CustomArchitecture, curve.architecture), curve.memory
        self._name, self._seed, self._steps = options.name, seed, 0
        self._output_size, self._device = task.output_size, device
        with seeded(stream(seed, "weights"), device):
            self.module = module = load(options.user_code, files)(
                task.input_size, task.output_size, **options.keywords(memory=memory)
            )
            if not isinstance(module, nn.Module):
                raise InputError(f"{self._name} is no torch.nn.Module. Make it a subclass of one.")
            # A part that the constructor put in evaluation mode is meant to stay there.
            self._frozen_parts = [it for it in module.modules() if it.training < module.training]
            if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
                module.eval()(torch.zeros(2, task.length, task.input_size))
            module.to(device)
            self._start_training()
        self._trained = {
            name: it for name, it in module.named_parameters() if it.requires_grad and it.numel()
        }
        if not self._trained:
            raise InputError(
                f"{self._name} has nothing to train. Keep its weights in torch.nn.Parameter, and "
                "its layers in attributes or a torch.nn.ModuleList."
            )
        self.layout = Layout.of(self._trained)
        self.frozen = Layout.of(self._frozen_tensors())
        self.blocks, self.layers, self.dropouts = [Block("model", {})], {}, {}

    @classmethod
    def build(cls, task: Task, info: PackInfo) -> Network:
        from explorer.custom import packed_module, rehearsal

        if info.trials == 1:
            return cls(task, info)
        rehearsal.check_packing(info)
        return packed_module.PackedModule(task, info)

    def initialize(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        if seed != self._seed:
            raise NotPackable("a module is built for one seed")
        tensors = self._trained | self._frozen_tensors()
        arrays = {
            name: as_reals(it.detach()).double().cpu().numpy() for name, it in tensors.items()
        }
        return self.layout.pack(arrays), self.frozen.pack(arrays)

    def trial_parameters(self, row: Tensor) -> dict[str, nn.Parameter]:
        return self._trained

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        call.note("model/input", inputs)
        # A copy, since the module may write to its inputs.
        sequences = inputs.transpose(1, 2).clone(memory_format=torch.contiguous_format)
        self._steps += call.training
        with self._seeded(self._steps * call.training):
            outputs = self._outputs(weights, sequences, call)
        return outputs[:, :, -call.keep :].transpose(1, 2)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation leaves no trace in the module, so how often it happens changes nothing."""
        with restored(self.module):
            self.module.eval()
            yield
            self._start_training()

    def as_module(self, weights: Weights, call: Call) -> nn.Module:
        return self.module.eval()

    def constrain(self, weights: Weights) -> None:
        pass

    def state_size(self, length: int) -> None:
        return None

    def footprint(self, length: int) -> Footprint:
        from explorer.custom.rehearsal import profile

        return profile(self._info).footprint

    def multiplications(self, length: int, keep: int) -> float:
        return length * self.layout.size

    def notes(self) -> list[str]:
        late = [
            name
            for name, it in self.module.named_parameters()
            if it.grad is not None and it.numel() and it is not self._trained.get(name)
        ]
        return [
            f"{self._name} did not train {name}: the optimizer gets the parameters that require a "
            "gradient when the module is built, and this was not one of them."
            for name in late[:1]
        ]

    def _frozen_tensors(self) -> dict[str, Tensor]:
        """The pack holds no frozen tensors for a single trial, because the module keeps them."""
        return {}

    def _start_training(self) -> None:
        self.module.train()
        for part in self._frozen_parts:
            part.eval()

    def _seeded(self, step: int) -> AbstractContextManager[None]:
        return seeded(stream(self._seed, "module", step), self._device)

    def _outputs(self, weights: Weights, sequences: Tensor, call: Call) -> Tensor:
        """Map (trial or 1, batch, time, input) to (trial, batch, time, output)."""
        if call.trace is not None:
            return self._probed(weights, sequences[0])[None]
        try:
            return self._checked(self.module(sequences[0]), sequences[0])[None]
        except torch.linalg.LinAlgError:
            if self._steps <= call.training:  # on the initial weights, it is a mistake
                raise
            # On later ones, it is how a matrix inverse or a decomposition diverges.
            shape = *sequences.shape[:3], self._output_size
            return sequences.new_full(shape, math.nan).requires_grad_(call.training)

    def _probed(self, weights: Weights, sequences: Tensor) -> Tensor:
        """Run on a probe's float64 weights, with no dropout."""
        module = self.module
        named = (*module.named_parameters(), *module.named_buffers())
        tensors = {name: it.double() for name, it in named if it.dtype == torch.float32}
        tensors |= {name: shaped_like(it, weights[name])[0] for name, it in self._trained.items()}
        for name, original in named:
            vars(tensors.get(name, original)).update(vars(original))
        with restored(module):
            # Not `eval()`, which may fold weights into one another.
            for part in module.modules():
                part.training = False
            outputs, _ = called_with(module, tensors, sequences)
        return self._checked(outputs, sequences)

    def check_probes(self, inputs: Tensor) -> None:
        """A weight that the module does not reach as an attribute cannot be replaced."""
        sequences, own = inputs[0].transpose(0, 1), list(self._trained.values())
        weights = {name: as_reals(it.detach())[None].double() for name, it in self._trained.items()}
        with self._seeded(0):
            outputs = self._probed(weights, sequences.double().requires_grad_())
        found = torch.autograd.grad(outputs.sum(), own, allow_unused=True)
        if any(gradient is not None for gradient in found):
            raise ValueError(f"{self._name} does not read all of its weights from its attributes")

    def _checked(self, outputs: Any, sequences: Tensor) -> Tensor:
        wanted = (*sequences.shape[:2], self._output_size)
        if isinstance(outputs, Tensor) and outputs.shape == wanted:
            return outputs
        is_tensor = isinstance(outputs, Tensor)
        given = tuple(outputs.shape) if is_tensor else f"a {type(outputs).__name__}"
        raise InputError(
            f"{self._name} maps (batch, time, input) = {tuple(sequences.shape)} to {given}. "
            f"Return one tensor of (batch, time, output) = {wanted}."
        )


def called_with(
    module: nn.Module, tensors: Mapping[str, Tensor], inputs: Tensor
) -> tuple[Any, dict[str, Tensor]]:
    """Run the module on these tensors in place of its own. Also return any that it assigned anew.

    `functional_call` alone would not restore a layer that the module holds under two names.
    """
    names = {id(it): name for name, it in (*module.named_parameters(), *module.named_buffers())}
    places = {
        f"{prefix}.{attribute}".lstrip("."): names[id(it)]
        for prefix, part in module.named_modules()
        for attribute, it in (*part._parameters.items(), *part._buffers.items())
        if names.get(id(it)) in tensors
    }
    held = {place: tensors[name] for place, name in places.items()}
    outputs = torch.func.functional_call(module, held, (inputs,), tie_weights=False)
    return outputs, {name: held[at] for at, name in places.items() if held[at] is not tensors[name]}
