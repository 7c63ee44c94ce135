"""A user's mixer as a layer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from explorer.custom.inspection import state_in_ops
from explorer.custom.last_steps import (
    MARGIN,
    SHAPED_AS,
    Replacing,
    calls_if_local,
    last_outputs,
    stand_in,
)
from explorer.custom.layer import StackedModule
from explorer.custom.module import KEYS
from explorer.custom.packed_module import called_with
from explorer.custom.state import watch
from explorer.errors import NotPackable
from explorer.kernels import Kernels
from explorer.kernels.compiler.cell import nudged
from explorer.kernels.one_trial import OnKernels
from explorer.models.call import Call
from explorer.models.layer import Weights

# Skipping is checked against the whole outputs once in this many steps.
_CHECKED_EVERY = 16


class MixerLayer(StackedModule):
    needs_encoder = True
    # The training steps on which it skipped the unscored outputs.
    _steps = 0

    def state_size(self, length: int) -> int | None:
        declared = getattr(self.module.mixer, "state_size", None)
        if type(declared) is int:
            return declared
        with self._inspecting():
            return state_in_ops(self.module.eval(), self._example(2, length))

    def _build(self) -> nn.Module:
        return _FirstItem(self._constructed(self.options.hidden))

    def _outputs(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        if not self.context.is_packed or call.kernels.chosen == "reference":
            return super()._outputs(weights, inputs, call)
        length = inputs.shape[1]
        find = partial(self._shortcuts, length, call.keep, call.training)
        takes_any_layout, calls = self._remembered(
            find, call.scope, length, call.keep, call.training
        )
        run = partial(
            self._packed, weights, inputs, call, takes_any_layout and call.kernels.chosen == "cpu"
        )
        if not calls:
            return run()
        outputs, self._steps = run(call.keep, calls), self._steps + 1
        if self._steps % _CHECKED_EVERY == 0:
            with torch.no_grad():
                whole = run()[:, :, -call.keep :].flatten(1)
                if ((outputs.flatten(1) - whole).norm(dim=1) > 1e-4 * whole.norm(dim=1)).any():
                    raise NotPackable("its last outputs depend on earlier steps in a hidden way")
        return outputs

    def _shortcuts(self, length: int, keep: int, training: bool) -> tuple[bool, int]:
        """Whether it can keep the kernels' layout, and the `calls` for `last_outputs`, or 0."""
        weights = {
            name: nudged(it) if name in self.trained else it.clone()
            for name, it in self.tensors().items()
        }
        has_changed, written = watch(weights), {}

        def mixer(inputs: Tensor) -> Tensor:
            outputs, assigned = called_with(self.module.train(training), weights, inputs)
            written.update(assigned)
            return outputs

        with self._inspecting(), torch.no_grad():
            with OnKernels(Kernels(), is_packed=False) as mode, Replacing(stand_in, SHAPED_AS):
                mixer(self._example(2, length))
            is_worthwhile = training and 2 * (keep + MARGIN) <= length
            calls = is_worthwhile and calls_if_local(mixer, self._example(2, length), keep)
        # A buffer would be updated twice.
        return not mode.needs_plain_layout, 0 if written or has_changed() else int(calls)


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
            error.add_note(
                f"A mixer is called as mixer(x), where x is (batch, time, hidden). {KEYS}"
            )
            raise
        return outputs[0] if isinstance(outputs, tuple) and outputs else outputs
