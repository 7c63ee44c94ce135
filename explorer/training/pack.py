"""The trials of a pack on their device, and one step of training them all."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from explorer.catalog import own
from explorer.kernels import Kernels
from explorer.models import Call, Network, build_network, sized
from explorer.models.own import OwnNetwork
from explorer.optim import Optimizer
from explorer.optim.own import OwnOptimizer
from explorer.space import Trial
from explorer.training.feed import Batch, Feed

# Batch norm is evaluated with the statistics of this many fresh training sequences.
STATISTICS_SEQUENCES = 128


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
        self.feed = feed = Feed(curve, sorted({trial.seed for trial in trials}), files, device)
        self.task = feed.tasks[trials[0].seed]
        self.architecture = sized(curve.architecture, self.task)
        network: Network = (
            OwnNetwork(self.architecture, self.task, curve.memory, trials[0].seed, files)
            if isinstance(self.architecture, own.OwnArchitecture)
            else build_network(self.architecture, self.task)
        )
        self.network = network
        self.call = Call(kernels, self.task.scored)
        places = {seed: place for place, seed in enumerate(feed.tasks)}
        self.seed_of = torch.tensor([places[trial.seed] for trial in trials], device=device)
        self.parameters, self.frozen = (
            torch.from_numpy(np.stack(rows)).float().to(device)[self.seed_of]
            for rows in zip(*map(network.initialize, feed.tasks), strict=True)
        )
        self.lr = torch.tensor([[trial.lr] for trial in trials], device=device)
        self.alive = torch.ones_like(self.lr, dtype=torch.bool)
        options = [trial.curve.optimizer.at(curve.architecture) for trial in trials]
        given = options, self.parameters, network.layout
        self.optimizer: Optimizer = (
            OwnOptimizer(*given, [(trial.lr, trial.seed) for trial in trials], files)
            if isinstance(curve.optimizer, own.OwnOptimizer)
            else curve.optimizer.implementation()(*given)
        )
        for name, (size, rate) in network.dropouts.items():
            feed.add_mask(name, size, rate)
        if self.optimizer.uses("noise"):
            feed.add_noise(network.layout.size)

    def step(self, batch: Batch) -> Tensor:
        """Train on one batch; return each trial's loss and gradient norm, (trial, 2).

        Nothing here waits for the device. A trial whose loss or gradient is not finite takes no
        more steps.
        """
        # Leaves for each tensor spare autograd a node for every view of the parameter matrix.
        weights = self.network.layout.unpack(self.parameters)
        leaves = [weight.requires_grad_() for weight in weights.values()]
        inputs, targets = self.examples(batch, self.seed_of)
        masks = {name: batch[name].index_select(0, self.seed_of) for name in self.network.dropouts}
        every = weights | self.network.frozen.unpack(self.frozen)
        outputs = self.network(every, inputs, replace(self.call, training=True, masks=masks))
        loss = self.task.objective.loss(outputs, targets)
        gradients = torch.autograd.grad(loss, leaves, torch.ones_like(loss), materialize_grads=True)
        with torch.no_grad():
            gradient = torch.cat([piece.flatten(1) for piece in gradients], 1)
            # In float32 it would overflow for a finite gradient, which clipping could have tamed.
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True, dtype=torch.float64)
            figures = torch.cat([loss[:, None].double(), norm], 1)
            self.alive &= (figures < math.inf).all(1, keepdim=True)
            noise = batch["noise"].index_select(0, self.seed_of) if "noise" in batch else None
            lr, step = self.lr * batch["lr_factor"], batch["step"]
            change = self.optimizer.update(gradient, norm, self.parameters, lr, step, noise)
            self.parameters -= torch.where(self.alive, change, 0.0)
            self.network.constrain(every)
        return figures

    @torch.no_grad()
    def evaluate(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return the held-out loss and accuracy (NaN if the task has none), (trial, 2)."""
        objective, (weights, call) = self.task.objective, self.for_evaluation(rows)
        pieces, counts = [], []
        for batch in self.feed.held_out():
            inputs, targets = self.examples(batch, self.seed_of[rows])
            outputs = self.network(weights, inputs, call)
            loss, accuracy = objective.loss(outputs, targets), objective.accuracy(outputs, targets)
            accuracy = torch.full_like(loss, math.nan) if accuracy is None else accuracy
            pieces.append(torch.stack([loss, accuracy], 1))
            counts.append(objective.weight(targets)[:, None])
        count = torch.stack(counts)
        return (torch.stack(pieces) * (count / count.sum(0))).sum(0)

    @torch.no_grad()
    def for_evaluation(self, rows: Tensor | slice = slice(None)) -> tuple[dict[str, Tensor], Call]:
        """Return the weights by name, and a call that holds batch norm's statistics."""
        network, call = self.network, replace(self.call, statistics={})
        weights = network.layout.unpack(self.parameters[rows]) | network.frozen.unpack(
            self.frozen[rows]
        )
        if self.architecture.uses_batch_norm:
            sample = self.feed.sample("statistics", STATISTICS_SEQUENCES)
            network(weights, self.examples(sample, self.seed_of[rows])[0], call)
        return weights, call

    def examples(self, batch: Batch, seed_of: Tensor) -> tuple[Tensor, Tensor]:
        """Return each trial's inputs, as floats, and targets; or one set, if all share a seed."""
        inputs, targets = batch["inputs"], batch["targets"]
        if inputs.shape[0] > 1:
            inputs, targets = inputs.index_select(0, seed_of), targets.index_select(0, seed_of)
        if self.task.symbolic:
            blank = self.parameters.new_zeros(*inputs.shape, self.task.input_size)
            inputs = blank.scatter_(-1, inputs[..., None], 1.0)
        return inputs, targets

    def one_of_each_seed(self) -> tuple[Tensor, np.ndarray]:
        """Before training, these rows stand for all. Returns them, and which one each trial is."""
        _, firsts, copies = np.unique(self.seed_of.cpu(), return_index=True, return_inverse=True)
        return torch.from_numpy(firsts).to(self.lr.device), copies

    def keep(self, rows: Tensor) -> None:
        """Drop all trials but these."""
        self.parameters, self.frozen = self.parameters[rows], self.frozen[rows]
        self.lr, self.seed_of, self.alive = self.lr[rows], self.seed_of[rows], self.alive[rows]
        self.optimizer = self.optimizer.select(rows)
