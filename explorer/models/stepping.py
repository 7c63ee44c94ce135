"""The base class of layers that are written as one step, which the cell compiler then loops."""

from abc import abstractmethod
from typing import Any

from torch import Tensor

from explorer.kernels.compiler.cell import TracedCell, example_weights
from explorer.models.call import Call
from explorer.models.layer import Layer, Weights

_traces: dict[object, TracedCell] = {}


class Stepping(Layer):
    options: Any

    @abstractmethod
    def step(self, weights: Weights, x: Tensor, state: Any) -> Any:
        """One trial's next state, whose first tensor is the output. `x` is (batch, input).

        The state is None at first. The step may depend only on its arguments and on `self.shapes`.
        """

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        shapes = {name: tuple(weight.shape[1:]) for name, weight in weights.items()}
        if (key := (type(self), *shapes.values(), inputs.shape[-1])) not in _traces:
            example = example_weights(shapes)
            _traces[key] = TracedCell(
                self.options.name, self.step, example, example, inputs.shape[-1]
            )
        operands = _traces[key], weights, inputs, call.keep
        outputs = call.kernels.recur(*operands)
        return call.read(TracedCell.plain(*operands) if outputs is None else outputs)
