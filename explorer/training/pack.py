"""The trials of a pack on their device, and one step of training them all."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from explorer.kernels import Kernels
from explorer.models import Network
from explorer.models.layer import Call
from explorer.optim import Optimizer
from explorer.space import Trial
from explorer.training.feed import Batch, Feed


class Pack:
    """Every tensor has the trial axis first, and no operation mixes its rows."""

    def __init__(
        self,
        trials: Sequence[Trial],
        files: Mapping[str, bytes],
        kernels: Kernels,
        device: torch.device,
    ) -> None:
        curve = trials[0].curve.resolved()
        feed = Feed(curve, sorted({trial.seed for trial in trials}), files, device)
        self.feed, self.task = feed, feed.tasks[trials[0].seed]
        self.network = Network(curve.architecture, self.task.input_size, self.task.output_size)
        self.call = Call(kernels, self.task.scored)
        places = {seed: place for place, seed in enumerate(feed.tasks)}
        self.seed_of = torch.tensor([places[trial.seed] for trial in trials], device=device)
        initial = np.stack([self.network.initialize(seed) for seed in feed.tasks])
        self.parameters = torch.from_numpy(initial).float().to(device)[self.seed_of]
        self.lr = torch.tensor([[trial.lr] for trial in trials], device=device)
        self.alive = torch.ones_like(self.lr, dtype=torch.bool)
        options = [trial.curve.optimizer for trial in trials]
        self.optimizer: Optimizer = curve.optimizer.implementation()(options, self.parameters)

    def step(self, batch: Batch) -> Tensor:
        """Train on one batch; return each trial's loss and gradient norm, (trial, 2).

        Nothing here waits for the device. A trial whose loss or gradient is not finite keeps the
        weights that it had, from then on.
        """
        # Leaves for each tensor spare autograd a node for every view of the parameter matrix.
        weights = self.network.unpack(self.parameters)
        leaves = [weight.requires_grad_() for weight in weights.values()]
        loss = self.task.objective.loss(*self.predict(weights, batch, self.seed_of))
        gradients = torch.autograd.grad(loss, leaves, torch.ones_like(loss))
        with torch.no_grad():
            gradient = torch.cat([piece.reshape(len(loss), -1) for piece in gradients], 1)
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            figures = torch.cat([loss[:, None], norm], 1)
            self.alive &= (figures < math.inf).all(1, keepdim=True)
            lr = self.lr * batch["lr_factor"]
            change = self.optimizer.update(gradient, norm, self.parameters, lr, batch["step"])
            self.parameters -= torch.where(self.alive, change, 0.0)
        return figures

    @torch.no_grad()
    def evaluate(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return the held-out loss and accuracy (NaN if the task has none), (trial, 2)."""
        weights, objective = self.network.unpack(self.parameters[rows]), self.task.objective
        pieces = []
        for share, batch in self.feed.held_out():
            prediction = self.predict(weights, batch, self.seed_of[rows])
            loss, accuracy = objective.loss(*prediction), objective.accuracy(*prediction)
            accuracy = torch.full_like(loss, math.nan) if accuracy is None else accuracy
            pieces.append(share * torch.stack([loss, accuracy], 1))
        return torch.stack(pieces).sum(0)

    def predict(
        self, weights: dict[str, Tensor], batch: Batch, seed_of: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs and the targets of each trial on its own seed's data."""
        inputs, targets = batch["inputs"], batch["targets"]
        if len(inputs) > 1:
            inputs, targets = inputs.index_select(0, seed_of), targets.index_select(0, seed_of)
        if not inputs.is_floating_point():
            blank = self.parameters.new_zeros(*inputs.shape, self.task.input_size)
            inputs = blank.scatter_(-1, inputs[..., None], 1.0)
        return self.network(weights, inputs, self.call), targets

    def keep(self, rows: Tensor) -> None:
        """Drop all trials but these."""
        self.parameters, self.lr = self.parameters[rows], self.lr[rows]
        self.seed_of, self.alive = self.seed_of[rows], self.alive[rows]
        self.optimizer.keep(rows)
