"""What a user's mixer and cell share, as the layer that Explorer's blocks are built around."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from explorer.custom.adapters.inspection import fan_in_axes
from explorer.custom.adapters.module import Context, ModuleLayer
from explorer.errors import InputError
from explorer.models.call import Call
from explorer.models.layer import Weights
from explorer.models.parameters import Parameter
from explorer.tasks.streams import stream
from explorer.training.seeding import seeded
from explorer.training.shared_state import undone
from explorer.training.state import restored

# Tracing takes a fraction of a second, so a worker keeps this many of the latest findings.
_KEPT_FINDINGS = 256
_findings: dict[object, Any] = {}


class StackedModule(ModuleLayer):
    maps_to_output = False

    def __init__(self, options: Any, input_size: int, output_size: int, context: Context) -> None:
        super().__init__(options, input_size, options.hidden, context)
        self.state_width, recurrent = options.hidden, self._recurrent()
        for name, tensor in self.trained.items():
            self.parameters[name] = self._marked(name, self.parameters[name], name in recurrent)
            if self.parameters[name].is_matrix and options.init_scale != 1:
                tensor.detach().mul_(options.init_scale)
        if options.is_mup or context.info.needs_roles:
            with self._inspecting():
                axes = fan_in_axes(self.trained, lambda: self.module(self._example(2, 3)))
            for name in (name for name in axes if self.parameters[name].is_matrix):
                self.parameters[name] = replace(self.parameters[name], fan_in_axis=axes[name])

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.read(super().__call__(weights, inputs, call))

    def _recurrent(self) -> set[str]:
        """The parameters that set the dynamics, unless `_recurrent` says otherwise."""
        return {name for name, parameter in self.trained.items() if _is_exempt(parameter)}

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

    def _remembered(self, find: Callable[[], Any], *question: Any) -> Any:
        """What was found out about this module, which every pack of its seed builds alike."""
        curve, _, device, seed, *_ = self.context.info
        key = (
            self.options,
            self.context.layer_idx,
            curve.memory,
            self.input_size,
            seed,
            device,
            question,
        )
        _findings[key] = _findings.pop(key) if key in _findings else find()
        if len(_findings) > _KEPT_FINDINGS:
            del _findings[next(iter(_findings))]
        return _findings[key]

    @contextmanager
    def _inspecting(self) -> Iterator[None]:
        """Leave no trace in the module, or in the random numbers that it will draw."""
        _, files, device, *_ = self.context.info
        rng = stream(0, "inspection")
        with restored(self.module), undone([self.options], files), seeded(rng, device):
            yield

    def _example(self, *shape: int) -> Tensor:
        values = torch.rand(*shape, self.input_size, generator=torch.Generator().manual_seed(0))
        return values.to(self.context.info.device)


def _is_exempt(parameter: Tensor) -> bool:
    return bool(getattr(parameter, "_no_weight_decay", False) or getattr(parameter, "_optim", None))
