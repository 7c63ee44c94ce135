"""A user's mixer, which maps (batch, time, hidden) to the same shape, as a layer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from explorer.custom.adapters.inspection import ForgetfulOps, state_in_ops, widest_filter
from explorer.custom.adapters.layer import StackedModule
from explorer.custom.adapters.module import KEYS
from explorer.kernels import Kernels
from explorer.kernels.one_trial import OnKernels
from explorer.models.call import Call
from explorer.models.layer import Weights


class MixerLayer(StackedModule):
    needs_encoder = True

    def state_size(self, length: int) -> int | None:
        declared = getattr(self.module.mixer, "state_size", None)
        if type(declared) is int:
            return declared
        with self._inspecting():
            return state_in_ops(self.module.eval(), self._example(2, length))

    def own_convolution(self, length: int) -> int:
        def find() -> int:
            with self._inspecting():
                return widest_filter(self.module.eval(), self._example(2, length))

        return self._remembered(find, "filter", length)

    def _build(self) -> nn.Module:
        return _FirstItem(self._constructed(self.options.hidden))

    def _outputs(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        if not self.context.is_packed or call.kernels.chosen == "reference":
            return super()._outputs(weights, inputs, call)
        length = inputs.shape[1]
        find = partial(self._takes_any_layout, length, call.training)
        is_cpu = call.kernels.chosen == "cpu"
        keeps_layout = is_cpu and self._remembered(find, call.scope, length, call.training)
        return self._packed(weights, inputs, call, keeps_layout)

    def _takes_any_layout(self, length: int, training: bool) -> bool:
        """Whether the mixer neither reads a tensor's strides nor writes to one in place."""
        mode, inputs = OnKernels(Kernels(), is_packed=False), self._example(2, length)
        with self._inspecting(), torch.no_grad(), mode, ForgetfulOps():
            self.module.train(training)(inputs)
        return not mode.needs_plain_layout


class _FirstItem(nn.Module):
    """Takes the outputs from a mixer that also returns its state, as torch.nn.GRU does."""

    def __init__(self, mixer: nn.Module) -> None:
        super().__init__()
        self.mixer, self.training = mixer, mixer.training

    def forward(self, inputs: Tensor) -> Any:
        try:
            outputs = self.mixer(inputs)
        except TypeError as error:
            error.add_note(
                f"A mixer is called as mixer(x), where x is (batch, time, hidden). {KEYS}"
            )
            raise
        return outputs[0] if isinstance(outputs, tuple) and outputs else outputs
