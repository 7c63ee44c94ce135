"""A user's torch.nn.Module, run on a pack's weights."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from explorer.catalog.own import OwnArchitecture
from explorer.errors import InputError
from explorer.models.call import Call
from explorer.models.layer import Weights
from explorer.models.network import Layout, Network
from explorer.models.own_cells import SpelledOutCells
from explorer.models.stacking import Block
from explorer.own.classes import load
from explorer.seeding import all_seeded, drawn, torch_seeded
from explorer.streams import stream
from explorer.tasks import Task


class OwnNetwork(Network):
    """The trials of one seed. Whatever the module keeps outside its tensors, they share.

    Buffers lie in the `frozen` row, and a complex number in either row is a pair of reals.
    """

    def __init__(
        self,
        options: OwnArchitecture,
        task: Task,
        memory: float | None,
        seed: int,
        files: Mapping[str, bytes],
    ) -> None:
        self._name, self._seed, self._steps = options.name, seed, 0
        self._output_size = task.output_size
        with all_seeded(stream(seed, "weights")):
            self.module = module = load(options.own_code, files)(
                task.input_size, task.output_size, **options.keywords(memory=memory)
            )
            if not isinstance(module, nn.Module):
                raise InputError(f"{self._name} is no torch.nn.Module. Make it a subclass of one.")
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module.eval()(torch.zeros(2, task.length, task.input_size))
        named = (*module.named_parameters(), *module.named_buffers())
        self._tensors = {name: tensor for name, tensor in named if tensor.numel()}
        self._buffers = [name for name, it in module.named_buffers() if it.numel()]
        shapes = {name: tuple(_real(it).shape) or (1,) for name, it in self._tensors.items()}
        trained = [
            name for name, it in module.named_parameters() if it.requires_grad and it.numel()
        ]
        if not trained:
            raise InputError(
                f"{self._name} has nothing to train. Keep its weights in torch.nn.Parameter, and "
                "its layers in attributes or a torch.nn.ModuleList."
            )
        self.layout = Layout({name: shapes.pop(name) for name in trained})
        self.frozen = Layout(shapes)
        self.blocks, self.layers, self.dropouts = [Block("model", {})], {}, {}

    def initialize(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        assert seed == self._seed, "a pack of a user's module holds one seed"
        arrays = {name: _real(it).double().cpu().numpy() for name, it in self._tensors.items()}
        return self.layout.pack(arrays), self.frozen.pack(arrays)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        """Every trial sees the random numbers that it would see alone."""
        call.note("model/input", inputs)
        tensors = {name: self._as_given(name, values) for name, values in weights.items()}
        sequences = inputs.transpose(1, 2).clone(memory_format=torch.contiguous_format)
        with self.running(call.training, inputs.device):
            outputs, buffers = self._run(tensors, sequences)
        with torch.no_grad():
            for name, values in buffers.items() if call.training else ():
                weights[name].copy_(_real(values).reshape(weights[name].shape))
        return outputs[:, :, -call.keep :].transpose(1, 2)

    @contextmanager
    def running(self, training: bool, device: torch.device) -> Iterator[None]:
        """Set the module's mode, and seed its next call."""
        self.module.train(training)
        self._steps += training
        rng = stream(self._seed, "module", self._steps * training)
        with all_seeded(rng), torch_seeded(drawn(rng), device):
            yield

    def constrain(self, weights: Weights) -> None:
        pass

    def activations(self, length: int) -> int:
        return 16 * math.isqrt(self.layout.size)  # about what a gated cell of this size keeps

    def with_weights(self, weights: Weights) -> nn.Module:
        """Return the module itself, holding the weights of a pack of one."""
        held = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        with torch.no_grad():
            for name, values in weights.items():
                held[name].copy_(self._as_given(name, values)[0])
        return self.module.to(next(iter(weights.values())).device).eval()

    def _run(self, tensors: dict[str, Tensor], inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        if len(next(iter(tensors.values()))) == 1:
            outputs, buffers = self._one({name: it[0] for name, it in tensors.items()}, inputs[0])
            return outputs[None], {name: it[None] for name, it in buffers.items()}
        mapped = partial(torch.func.vmap, self._one, randomness="same")
        has_cell = any(isinstance(part, nn.RNNCellBase) for part in self.module.modules())
        with warnings.catch_warnings(), SpelledOutCells() if has_cell else nullcontext():
            warnings.filterwarnings("ignore", "There is a performance drop")
            if len(inputs) == 1:
                return mapped(in_dims=(0, None))(tensors, inputs[0])
            return mapped()(tensors, inputs)

    def _one(self, tensors: dict[str, Tensor], inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        outputs = torch.func.functional_call(self.module, tensors, (inputs,))
        wanted = (*inputs.shape[:2], self._output_size)
        if not isinstance(outputs, Tensor) or outputs.shape != wanted:
            is_tensor = isinstance(outputs, Tensor)
            given = tuple(outputs.shape) if is_tensor else f"a {type(outputs).__name__}"
            raise InputError(
                f"{self._name} maps (batch, time, input) = {tuple(inputs.shape)} to {given}. "
                f"Return one tensor of (batch, time, output) = {wanted}."
            )
        # A buffer that the module assigned anew has been put into `tensors`.
        return outputs, {name: tensors[name] for name in self._buffers}

    def _as_given(self, name: str, values: Tensor) -> Tensor:
        original = self._tensors[name]
        if original.is_complex():
            values = torch.complex(values[..., 0], values[..., 1])
        elif original.dtype != torch.float32:  # probes turn that one into float64
            values = values.to(original.dtype)
        values = values.reshape(len(values), *original.shape)
        return values.clone() if name in self._buffers else values


def _real(tensor: Tensor) -> Tensor:
    plain = tensor.detach().resolve_conj()
    return torch.view_as_real(plain) if plain.is_complex() else plain
