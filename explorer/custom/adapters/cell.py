"""A user's cell as a layer, compiled where it can be."""

import random
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from explorer.custom.adapters.inspection import multiplying_the_state
from explorer.custom.adapters.layer import StackedModule
from explorer.custom.adapters.module import described
from explorer.custom.adapters.packed_module import Guard, called_with
from explorer.errors import InputError
from explorer.kernels.compiler.cell import TracedCell
from explorer.kernels.compiler.tracing import NotCompiled
from explorer.models.call import Call
from explorer.models.layer import Weights
from explorer.models.parameters import shaped_like
from explorer.tasks.streams import stream
from explorer.training.pack import SHARES_STATE
from explorer.training.seeding import seeded
from explorer.training.shared_state import watching
from explorer.training.state import watch


class CellLayer(StackedModule):
    module: "_Unrolled"

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        outputs = (
            self._compiled(weights, inputs, call) if call.kernels.chosen != "reference" else None
        )
        return super().__call__(weights, inputs, call) if outputs is None else call.read(outputs)

    def state_size(self, length: int) -> int | None:
        """A state that grows, as a cache does, has no one size."""
        with self._inspecting():
            state, sizes = None, set()
            for x in self._example(3, 2):
                state = self.module.eval().step(x, state)
                sizes.add(
                    sum(leaf.numel() for leaf in tree_leaves(state) if isinstance(leaf, Tensor))
                )
        return sizes.pop() // 2 if len(sizes) == 1 else None

    def _build(self) -> nn.Module:
        cell = self._constructed(self.input_size, self.options.hidden)
        # A trace holds the values that it found on a class or in a module, as constants.
        self._is_stale = watching([self.options], self.context.info.files)
        return _Unrolled(cell, self.options.name, self.options.hidden)

    def _recurrent(self) -> set[str]:
        with self._inspecting():
            found = multiplying_the_state(self.module.step, self._example(2), self.trained)
        return super()._recurrent() | found

    def _compiled(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor | None:
        if not self.context.is_pure():
            call.kernels.note_reference(f"{self.options.name} is not compiled: it cannot be packed")
            return None
        if self._is_stale():
            call.kernels.note_reference(f"{self.options.name} is not compiled: {SHARES_STATE}")
            return None
        given = {
            name: shaped_like(tensor, weights[name]) if self.context.is_packed else tensor[None]
            for name, tensor in self.tensors().items()
        }
        training = call.training or not self._remembered(self._reads_its_mode, call.scope, "mode")
        traced = self._remembered(partial(self._traced, training), call.scope, "trace", training)
        return call.kernels.recur(traced, given, inputs, call.keep)

    def _reads_its_mode(self) -> bool:
        """Whether it needs a second trace for evaluation: it then fails without `training`."""
        with self._inspecting(), torch.no_grad():
            for part in self.module.modules():
                del part.training
            try:
                self.module(self._example(2, 2))
            except AttributeError:
                return True
        return False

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

        example = {name: tensor.detach().clone() for name, tensor in self.tensors().items()}
        return TracedCell(self.options.name, step, example, self.trained, self.input_size)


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
                "at first, and then what the cell returned: a tensor, or a tuple of tensors. "
                "Return the state alone, as torch.nn.LSTMCell does, and not (output, state)."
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


def _random_states() -> Any:
    _, keys, position, *_ = np.random.get_state()
    return random.getstate(), keys.tobytes(), position  # type: ignore[attr-defined]
