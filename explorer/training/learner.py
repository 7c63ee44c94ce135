"""A pack's weights and the optimizer that updates them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from explorer.models import Network
from explorer.models.layer import Weights
from explorer.optim import Optimizer
from explorer.space import Trial

# Each trial's loss on the current batch, given its trained and frozen weights by name.
Loss = Callable[[Weights], Tensor]


class Learner:
    """Holds a pack's weights as one matrix, and updates it with a built-in optimizer.

    Every tensor has the trial axis first, and `rows` are indices along that axis. No operation
    mixes rows or waits for the device, so a step can be recorded as a CUDA graph.
    """

    def __init__(
        self, trials: Sequence[Trial], network: Network, parameters: Tensor, frozen: Tensor
    ) -> None:
        self._network, self._parameters, self.frozen = network, parameters, frozen
        self._lr = torch.tensor([[trial.lr] for trial in trials], device=parameters.device)
        self.alive = torch.ones_like(self._lr, dtype=torch.bool)
        options = [trial.curve.optimizer.at(trial.curve.architecture) for trial in trials]
        self.optimizer: Optimizer = options[0].implementation()(options, parameters, network.layout)
        self.optimizer.set_own_lrs(self._lr)
        multipliers = (parameter.multiplier for parameter in network.layout.parameters.values())
        self._multipliers = network.layout.spread(multipliers, parameters)

    @property
    def parameters(self) -> Tensor:
        """The trained weights, (trial, parameter). `frozen` holds the others."""
        return self._parameters

    def step(self, loss_of: Loss, lr_factor: Tensor, step: Tensor, noise: Tensor | None) -> Tensor:
        """Update the weights. Return each trial's loss and gradient norm before that, (trial, 2).

        A trial whose loss or gradient is not finite is no longer `alive`, and takes no more steps.
        """
        network = self._network
        # Each tensor is a leaf of its own, so autograd need not go back through the views.
        weights = network.layout.unpack(self._parameters)
        leaves = [weight.requires_grad_() for weight in weights.values()]
        weights |= network.frozen.unpack(self.frozen)
        loss = loss_of(weights)
        gradients = network.gradients(loss, leaves)
        with torch.no_grad():
            gradient = self._as_seen(torch.cat([piece.flatten(1) for piece in gradients], 1))
            # In float32 the norm could overflow for a finite gradient that clipping would tame.
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True, dtype=torch.float64)
            figures = torch.cat([loss[:, None].double(), norm], 1)
            self.alive &= (figures < math.inf).all(1, keepdim=True)
            lr = self._lr * lr_factor
            change = self.optimizer.update(gradient, norm, self._parameters, lr, step, noise)
            self._parameters -= torch.where(self.alive, change, 0.0)
            network.constrain(weights)
        return figures

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Hold the weights to evaluate, which for some optimizers are not the ones that train."""
        training = self._parameters
        self.finish()
        try:
            yield
        finally:
            self._parameters = training

    def finish(self) -> None:
        """Hold the weights to evaluate from now on."""
        self._parameters = self.optimizer.averaged(self._parameters)

    def next_update(self, rows: Tensor, gradient: Tensor, step: Tensor) -> Tensor:
        """What a step on this gradient would subtract, at the full lr and with no noise."""
        gradient = self._as_seen(gradient)
        norm, spare = gradient.double().norm(dim=1, keepdim=True), self.optimizer.select(rows)
        return spare.update(gradient, norm, self._parameters[rows], self._lr[rows], step)

    def effective_lr(self, rows: Tensor, step: Tensor) -> Tensor | None:
        return self.optimizer.select(rows).effective_lr(self._lr[rows], step)

    def keep(self, rows: Tensor) -> None:
        """Drop all trials but these."""
        self._parameters, self.frozen = self._parameters[rows], self.frozen[rows]
        self._lr, self.alive = self._lr[rows], self.alive[rows]
        self.optimizer = self.optimizer.select(rows)

    def _as_seen(self, gradient: Tensor) -> Tensor:
        """Turn the gradient of the stored weights into that of the weights before multipliers."""
        return gradient if self._multipliers is None else gradient * self._multipliers
