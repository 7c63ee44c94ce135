"""The base class of layers that are written as one step, which the cell compiler then loops."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from explorer.kernels.compiler.cell import TracedCell
from explorer.models.call import Call
from explorer.models.layer import Layer, Weights
from explorer.tasks.streams import stream

_traces: dict[object, TracedCell] = {}


class Stepping(Layer):
    options: Any

    @abstractmethod
    def step(self, weights: Weights, x: Tensor, state: Any) -> Any:
        """One trial's next state, whose first tensor is the output. `x` is (batch, input).

        The state is None at first. The step may depend only on its arguments and on `self.shapes`.
        """

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        if (key := (type(self), *self.shapes.values(), inputs.shape[-1])) not in _traces:
            rng = stream(0, "example")
            example = {
                name: torch.from_numpy(rng.uniform(-1, 1, shape) / shape[-1] ** 0.5).float()
                for name, shape in self.shapes.items()
            }
            _traces[key] = TracedCell(
                self.options.name, self.step, example, example, inputs.shape[-1]
            )
        operands = _traces[key], weights, inputs, call.keep
        outputs = call.kernels.recur(*operands)
        return call.read(TracedCell.plain(*operands) if outputs is None else outputs)
