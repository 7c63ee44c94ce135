"""A user's mixer or cell, as the layer that Explorer's blocks are built around."""

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from explorer.custom.inspection import multiplying_the_state, state_in_ops
from explorer.custom.last_steps import MARGIN, calls_if_local, last_outputs
from explorer.custom.module import Context, ModuleLayer, described
from explorer.custom.packed_module import Guard, called_with
from explorer.custom.seeding import seeded
from explorer.custom.state import restored, watch
from explorer.errors import InputError
from explorer.kernels.compiler.cell import TracedCell, nudged
from explorer.kernels.compiler.tracing import NotCompiled
from explorer.models.call import Call
from explorer.models.layer import Weights
from explorer.models.parameters import Parameter, shaped_like
from explorer.tasks.streams import stream

# Tracing takes a fraction of a second, so a worker keeps this many of the latest traces.
_KEPT_FINDINGS = 256
_findings: dict[object, Any] = {}


class _StackedModule(ModuleLayer):
    maps_to_output = False
    marks = frozenset({"_no_weight_decay", "_optim", "_recurrent"})

    def __init__(self, options: Any, input_size: int, output_size: int, context: Context) -> None:
        super().__init__(options, input_size, options.hidden, context)
        self.state_width, recurrent = options.hidden, self._recurrent()
        for name, tensor in self.trained.items():
            self.parameters[name] = self._marked(name, self.parameters[name], name in recurrent)
            if self.parameters[name].is_matrix and options.init_scale != 1:
                tensor.detach().mul_(options.init_scale)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.read(super().__call__(weights, inputs, call))

    def _recurrent(self) -> set[str]:
        """The parameters that set the dynamics, unless `_recurrent` says otherwise."""
        return {name for name, it in self.trained.items() if _is_exempt(it)}

    def _marked(self, name: str, parameter: Parameter, is_recurrent: bool) -> Parameter:
        tensor = self.trained[name]
        own = getattr(tensor, "_optim", None) or {}
        lr = own.get("lr") if isinstance(own, Mapping) else -1
        is_valid = lr is None or (isinstance(lr, int | float) and 0 <= lr < np.inf)
        if not is_valid or own.keys() - {"lr", "weight_decay"} or own.get("weight_decay"):
            raise InputError(
                f"{self.options.name}: {name.partition('.')[2]}._optim is {own!r}. It may hold "
                "an `lr` of 0 or more, and a `weight_decay` of 0."
            )
        # A grid of time scales, such as Mamba's A_log, is no linear map.
        shape = (int(np.prod(parameter.shape)),) if _is_exempt(tensor) else parameter.shape
        decays = not getattr(tensor, "_no_weight_decay", False) and own.get("weight_decay") is None
        is_recurrent = bool(getattr(tensor, "_recurrent", is_recurrent))
        return replace(parameter, shape=shape, is_recurrent=is_recurrent, decays=decays, lr=lr)

    def _remembered(self, find: Callable[[], Any], call: Call, *details: int) -> Any:
        """What was found out about this module, which every pack of its seed builds alike."""
        curve, _, device, seed, _ = self.context.info
        key = (
            self.options,
            curve.memory,
            self.input_size,
            seed,
            device,
            call.scope,
            call.training,
            details,
        )
        _findings[key] = _findings.pop(key) if key in _findings else find()
        if len(_findings) > _KEPT_FINDINGS:
            del _findings[next(iter(_findings))]
        return _findings[key]

    def _example(self, *shape: int) -> Tensor:
        values = torch.rand(*shape, self.input_size, generator=torch.Generator().manual_seed(0))
        return values.to(self.context.info.device)


class MixerLayer(_StackedModule):
    needs_encoder = True

    def state_size(self, length: int) -> int | None:
        declared = getattr(self.module.mixer, "state_size", None)
        if type(declared) is int:
            return declared
        with restored(self.module), seeded(stream(0, "inspection"), self.context.info.device):
            return state_in_ops(self.module.eval(), self._example(2, length))

    def _build(self) -> nn.Module:
        return _FirstItem(self._constructed(self.options.hidden))

    def _shortcut(self, length: int, call: Call) -> tuple[int, ...]:
        if 2 * (call.keep + MARGIN) > length or call.kernels.chosen == "reference":
            return ()

        def find() -> int:
            with restored(self.module), seeded(stream(0, "inspection"), self.context.info.device):
                weights = {
                    n: nudged(it) if n in self.trained else it.clone()
                    for n, it in self.tensors().items()
                }
                has_changed, written = watch(weights), {}

                def mixer(inputs: Tensor) -> Tensor:
                    outputs, assigned = called_with(self.module, weights, inputs)
                    written.update(assigned)
                    return outputs

                calls = calls_if_local(mixer, self._example(2, length), call.keep)
            return 0 if written or has_changed() else calls  # a buffer would be updated twice

        calls = self._remembered(find, call, length, call.keep)
        return (call.keep, calls) if calls else ()


class CellLayer(_StackedModule):
    module: "_Unrolled"

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        outputs = (
            self._compiled(weights, inputs, call) if call.kernels.chosen != "reference" else None
        )
        return super().__call__(weights, inputs, call) if outputs is None else call.read(outputs)

    def state_size(self, length: int) -> int | None:
        """A state that grows, as a cache does, has no one size."""
        with restored(self.module), seeded(stream(0, "inspection"), self.context.info.device):
            state, sizes = None, set()
            for x in self._example(3, 2):
                state = self.module.eval().step(x, state)
                sizes.add(sum(it.numel() for it in tree_leaves(state) if isinstance(it, Tensor)))
        return sizes.pop() // 2 if len(sizes) == 1 else None

    def _build(self) -> nn.Module:
        cell = self._constructed(self.input_size, self.options.hidden)
        return _Unrolled(cell, self.options.name, self.options.hidden)

    def _recurrent(self) -> set[str]:
        with restored(self.module), seeded(stream(0, "inspection"), self.context.info.device):
            found = multiplying_the_state(self.module.step, self._example(2), self.trained)
        return super()._recurrent() | found

    def _compiled(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor | None:
        if not self.context.is_pure():
            call.kernels.note_reference(f"{self.options.name} is not compiled: it cannot be packed")
            return None
        given = {
            name: shaped_like(it, weights[name]) if self.context.is_packed else it[None]
            for name, it in self.tensors().items()
        }
        traced = self._remembered(partial(self._traced, call.training), call)
        return call.kernels.recur(traced, given, inputs, call.keep)

    def _traced(self, training: bool) -> TracedCell:
        module, device = self.module, self.context.info.device

        def step(weights: Weights, x: Tensor, state: Any) -> Any:
            module.train(training)
            has_changed = watch(module)
            # Tracing must not use up the random numbers that the plain loop would then draw.
            with seeded(stream(0, "inspection"), device), Guard():
                drawn = _random_states()
                state, assigned = called_with(module, weights, x, state, "step")
                if drawn != _random_states():
                    raise NotCompiled("draws random numbers in Python")
            if assigned or has_changed():
                raise NotCompiled("writes to an attribute or a buffer")
            return state

        example = {name: it.detach().clone() for name, it in self.tensors().items()}
        return TracedCell(self.options.name, step, example, self.trained, self.input_size)


class _FirstItem(nn.Module):
    def __init__(self, mixer: nn.Module) -> None:
        super().__init__()
        self.mixer, self.training = mixer, mixer.training

    def forward(self, inputs: Tensor, *shortcut: int) -> Any:
        if shortcut:
            return last_outputs(self.forward, inputs, *shortcut)[:, MARGIN:]
        try:
            outputs = self.mixer(inputs)
        except TypeError as error:
            error.add_note("A mixer is called as mixer(x), where x is (batch, time, hidden).")
            raise
        return outputs[0] if isinstance(outputs, tuple) and outputs else outputs


class _Unrolled(nn.Module):
    def __init__(self, cell: nn.Module, name: str, hidden: int) -> None:
        super().__init__()
        self.cell, self.training, self._name, self._hidden = cell, cell.training, name, hidden

    def forward(self, inputs: Tensor, state: Any = None, only: str | None = None) -> Any:
        """The outputs of (batch, time, input) sequences, or `only` the state after one step."""
        if only:
            return self.step(inputs, state)
        outputs = []
        for x in inputs.unbind(1):
            state = self.step(x.contiguous(), state)
            outputs.append(state if isinstance(state, Tensor) else state[0])
        return torch.stack(outputs, 1)

    def step(self, x: Tensor, state: Any) -> Any:
        try:
            state = self.cell(x, state)
        except (TypeError, AttributeError, ValueError) as error:
            error.add_note(
                "A cell is called as cell(x, state), where x is (batch, input). The state is None "
                "at first, and then what the cell returned: a tensor, or a tuple of tensors."
            )
            raise
        output = state[0] if isinstance(state, tuple | list) and state else state
        if not isinstance(output, Tensor) or output.shape != (len(x), self._hidden):
            raise InputError(
                f"{self._name} maps (batch, input) = {tuple(x.shape)} to {described(output)}. "
                f"Return a tensor of (batch, hidden) = {len(x), self._hidden}, or a tuple of "
                "states that starts with one."
            )
        return state


def _is_exempt(parameter: Tensor) -> bool:
    return bool(getattr(parameter, "_no_weight_decay", False) or getattr(parameter, "_optim", None))


def _random_states() -> Any:
    _, keys, position, *_ = np.random.get_state()
    return random.getstate(), keys.tobytes(), position  # type: ignore[attr-defined]
