"""A pack's weights and what updates them. With built-in optimizers, they are one matrix."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import torch
from torch import Tensor

from explorer.models import Network
from explorer.models.layer import Weights
from explorer.optim import Optimizer
from explorer.space import Trial

# Each trial's loss on the current batch, given its trained and frozen weights by name.
Loss = Callable[[Weights], Tensor]


class Learner(Protocol):
    """Every tensor has the trial axis first. `rows` are indices along it."""

    # The values that are not trained, (trial, value); and which trials have not diverged.
    frozen: Tensor
    alive: Tensor

    @property
    def parameters(self) -> Tensor:
        """The trained weights, (trial, parameter)."""

    def step(self, loss_of: Loss, lr_factor: Tensor, step: Tensor, noise: Tensor | None) -> Tensor:
        """Update the weights. Return each trial's loss and gradient norm before that, (trial, 2).

        A trial whose loss or gradient is not finite takes no more steps.
        """

    def evaluating(self) -> AbstractContextManager[None]:
        """Hold the weights to evaluate, which for some optimizers are not the ones that train."""

    def finish(self) -> None:
        """Hold those weights from now on."""

    def next_update(self, rows: Tensor, gradient: Tensor, step: Tensor) -> Tensor:
        """What a step on this gradient would subtract, at the full lr and with no noise."""

    def effective_lr(self, rows: Tensor, step: Tensor) -> Tensor | None:
        """See `Optimizer.effective_lr`."""

    def keep(self, rows: Tensor) -> None:
        """Drop all trials but these."""


class MatrixLearner:
    """No operation mixes the rows, and none waits for the device, so a step can be a CUDA graph."""

    def __init__(
        self, trials: Sequence[Trial], network: Network, parameters: Tensor, frozen: Tensor
    ) -> None:
        self._network, self.parameters, self.frozen = network, parameters, frozen
        self._lr = torch.tensor([[trial.lr] for trial in trials], device=parameters.device)
        self.alive = torch.ones_like(self._lr, dtype=torch.bool)
        options = [trial.curve.optimizer.at(trial.curve.architecture) for trial in trials]
        self.optimizer: Optimizer = options[0].implementation()(options, parameters, network.layout)

    def step(self, loss_of: Loss, lr_factor: Tensor, step: Tensor, noise: Tensor | None) -> Tensor:
        network = self._network
        # Leaves for each tensor spare autograd a node for every view of the parameter matrix.
        weights = network.layout.unpack(self.parameters)
        leaves = [weight.requires_grad_() for weight in weights.values()]
        weights |= network.frozen.unpack(self.frozen)
        loss = loss_of(weights)
        gradients = network.gradients(loss, leaves)
        with torch.no_grad():
            gradient = torch.cat([piece.flatten(1) for piece in gradients], 1)
            # In float32 it would overflow for a finite gradient, which clipping could have tamed.
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True, dtype=torch.float64)
            figures = torch.cat([loss[:, None].double(), norm], 1)
            self.alive &= (figures < math.inf).all(1, keepdim=True)
            lr = self._lr * lr_factor
            change = self.optimizer.update(gradient, norm, self.parameters, lr, step, noise)
            self.parameters -= torch.where(self.alive, change, 0.0)
            network.constrain(weights)
        return figures

    def evaluating(self) -> AbstractContextManager[None]:
        return nullcontext()

    def finish(self) -> None:
        pass

    def next_update(self, rows: Tensor, gradient: Tensor, step: Tensor) -> Tensor:
        norm, spare = gradient.double().norm(dim=1, keepdim=True), self.optimizer.select(rows)
        return spare.update(gradient, norm, self.parameters[rows], self._lr[rows], step)

    def effective_lr(self, rows: Tensor, step: Tensor) -> Tensor | None:
        return self.optimizer.select(rows).effective_lr(self._lr[rows], step)

    def keep(self, rows: Tensor) -> None:
        self.parameters, self.frozen = self.parameters[rows], self.frozen[rows]
        self._lr, self.alive = self._lr[rows], self.alive[rows]
        self.optimizer = self.optimizer.select(rows)
