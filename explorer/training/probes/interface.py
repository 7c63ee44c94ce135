"""What a probe is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from explorer.kernels import Kernels
from explorer.models import Call, Network
from explorer.tasks.logits import Logits
from explorer.tasks.objectives import Objective
from explorer.tasks.streams import stream


class Measurement(NamedTuple):
    quantity: str
    # One value for each trial. NaN where the quantity is not defined.
    values: Any
    part: str | None = None
    position: int | None = None


class NextStep(NamedTuple):
    """What the optimizer would do next. See the methods of these names in `Learner`."""

    update: Callable[[Tensor], Tensor]
    effective_lr: Callable[[], Tensor | None]


@dataclass(frozen=True)
class ProbeInput:
    """Some trials' weights and a batch for each, in float64, on the reference kernels."""

    network: Network
    parameters: Tensor
    inputs: Tensor
    targets: Tensor
    objective: Objective
    seeds: Sequence[int]
    frozen: Mapping[str, Tensor] = field(default_factory=dict)
    next_step: NextStep | None = None
    # The parameters after the probe's `trial_steps`, if it has any.
    stepped: Tensor | None = None

    def run(self, parameters: Tensor, inputs: Tensor) -> tuple[Any, dict[str, Tensor]]:
        """Return the outputs at every step, and the network's inner values, with no dropout."""
        trace: dict[str, Tensor] = {}
        weights = self.network.layout.unpack(parameters) | dict(self.frozen)
        call = Call(Kernels(), inputs.shape[1], trace=trace, outputs=self.objective.outputs)
        return self.network(weights, inputs, call), trace

    def run_from_leaves(self) -> tuple[Any, dict[str, Tensor]]:
        """The same on its own weights and inputs, with a gradient for all the inner values."""
        if self.inputs.is_floating_point():
            return self.run(self.parameters, leaf(self.inputs))
        frozen = {name: leaf(it) for name, it in self.frozen.items() if name == "rotation.matrix"}
        return replace(self, frozen={**self.frozen, **frozen}).run(
            leaf(self.parameters), self.inputs
        )

    def loss(self, outputs: Any) -> Tensor:
        """The training objective, summed over trials, whose gradients do not mix."""
        steps = self.targets.shape[1]
        scored: Any = outputs.last(steps) if isinstance(outputs, Logits) else outputs[:, -steps:]
        return self.objective.loss(scored, self.targets).sum()

    def signs(self, purpose: str, shape: Sequence[int]) -> Tensor:
        """Random ±1, (trial, *shape), fixed by each trial's seed."""
        drawn = [stream(seed, purpose).choice((-1.0, 1.0), tuple(shape)) for seed in self.seeds]
        return torch.from_numpy(np.stack(drawn)).to(self.parameters)


def leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_()


def mean_square(values: Tensor) -> Tensor:
    """Over all axes but the trial's."""
    return values.detach().square().flatten(1).mean(1)
