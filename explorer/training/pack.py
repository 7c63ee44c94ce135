"""The trials of a pack on their device, and one step of training them all."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from explorer.errors import NotPackable
from explorer.kernels import Kernels
from explorer.models import Call, PackInfo, build_network
from explorer.models.layer import Weights, one_hot
from explorer.space import Trial
from explorer.training import shared_state
from explorer.training.feed import Batch, Feed
from explorer.training.learner import Learner
from explorer.training.torch_learner import TorchLearner

# Batch norm is evaluated with the statistics of this many fresh training sequences.
STATISTICS_SEQUENCES = 128
# About the most outputs of a step that `answers` returns.
MOST_COMPARED = 4096
SHARES_STATE = "your code keeps state on a class or in a module"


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
        shared_state.reset(curve.own_parts, files)
        self.feed = feed = Feed(curve, sorted({trial.seed for trial in trials}), files, device)
        self.task = feed.tasks[trials[0].seed]
        if len(feed.tasks) > 1 and not self.task.shares_objective:
            raise NotPackable("its task's loss may depend on the seed")
        needs_roles = any(trial.curve.optimizer.needs_roles for trial in trials)
        info = PackInfo(curve, files, device, trials[0].seed, len(trials), needs_roles)
        self._first_trials, self._files = trials, files
        self.network = network = build_network(self.task, info)
        self.call = Call(kernels, self.task.scored, outputs=self.task.objective.outputs)
        places = {seed: place for place, seed in enumerate(feed.tasks)}
        self.seed_of = torch.tensor([places[trial.seed] for trial in trials], device=device)
        parameters, frozen = (
            torch.from_numpy(np.stack(rows)).float().to(device)[self.seed_of]
            for rows in zip(*map(network.initialize, feed.tasks), strict=True)
        )
        self.learner = (
            TorchLearner(trials, network, parameters, frozen, files)
            if network.holds_weights or not curve.optimizer.is_batched
            else Learner(trials, network, parameters, frozen)
        )
        for name, (size, rate) in network.dropouts.items():
            feed.add_mask(name, size, rate)
        if any(trial.curve.optimizer.noise for trial in trials):
            feed.add_noise(network.layout.size)
        # The trials of one seed share their task, and so its state, by design.
        apart = [part for part in curve.own_parts if part.kind != "task" or len(feed.tasks) > 1]
        self._shares_state = shared_state.watching(apart if len(trials) > 1 else [], files)

    def __len__(self) -> int:
        return len(self.seed_of)

    def step(self, batch: Batch) -> Tensor:
        """Train on one batch; return each trial's loss and gradient norm, (trial, 2)."""
        inputs, targets = self.examples(batch, self.seed_of)
        masks = {name: batch[name].index_select(0, self.seed_of) for name in self.network.dropouts}
        call = replace(self.call, training=True, masks=masks)

        def loss_of(weights: Weights) -> Tensor:
            return self.task.objective.loss(self.network(weights, inputs, call), targets)

        noise = batch["noise"].index_select(0, self.seed_of) if "noise" in batch else None
        figures = self.learner.step(loss_of, batch["lr_factor"], batch["step"], noise)
        if self._shares_state():
            raise NotPackable(SHARES_STATE)
        return figures

    def aside(self) -> AbstractContextManager[None]:
        """Undo what the block does to the classes and modules of the user's code."""
        return shared_state.undone(self._first_trials[0].curve.own_parts, self._files)

    def after_steps(self, steps: int) -> Tensor:
        """Each trial's parameters after so many steps at its full lr. This pack stays as it is."""
        changes = {"steps": steps, "warmup": 0, "schedule": "constant"}
        brief = self._first_trials[0].curve.training.with_options(changes)
        trials = [
            replace(trial, curve=replace(trial.curve, training=brief))
            for trial in self._first_trials
        ]
        twin = Pack(trials, self._files, self.call.kernels, self.seed_of.device)
        for batch in twin.feed.block(0):
            twin.step(batch)
        return torch.where(twin.learner.alive, twin.learner.parameters, math.nan)

    @torch.no_grad()
    def evaluate(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return the held-out loss and accuracy (NaN if the task has none), (trial, 2)."""
        objective, pieces, counts = self.task.objective, [], []
        with self.aside(), self.learner.evaluating(), self.network.evaluating():
            call = replace(self.call, keep=self.task.tested.scored)
            weights, call = self._for_evaluation(rows, call)
            for batch in self.feed.held_out():
                inputs, targets = self.examples(batch, self.seed_of[rows])
                outputs = self.network(weights, inputs, call)
                loss = objective.loss(outputs, targets)
                accuracy = objective.accuracy(outputs, targets)
                accuracy = torch.full_like(loss, math.nan) if accuracy is None else accuracy
                pieces.append(torch.stack([loss, accuracy], 1))
                counts.append(objective.weight(targets)[:, None])
        count = torch.stack(counts)
        return (torch.stack(pieces) * (count / count.sum(0))).sum(0)

    @torch.no_grad()
    def answers(self, inputs: Tensor, jitter: float = 0.0) -> Tensor:
        """The scored outputs in evaluation, with each weight moved at random by `jitter` of it."""
        with self.aside(), self.learner.evaluating(), self.network.evaluating():
            call = replace(self.call, keep=self.task.tested.scored, outputs="some")
            weights, call = self._for_evaluation(slice(None), call)
            if jitter:
                generator = torch.Generator().manual_seed(0)
                weights = {name: values.clone() for name, values in weights.items()}
                # A module that trains alone runs on its own parameters, which are restored after.
                own = self.network.modules.parameters() if self.network.holds_weights else ()  # type: ignore[attr-defined]
                for values in (*(weights[name] for name in self.network.layout.parameters), *own):
                    draws = torch.randn(values.shape[-1:], generator=generator)
                    values.mul_(1 + jitter * draws.to(values.device))
            outputs = self.network(weights, inputs, call)
        # A whole model returns all its logits, and the caller keeps several sets.
        return outputs[..., :: max(outputs.shape[-1] // MOST_COMPARED, 1)].contiguous()

    @torch.no_grad()
    def as_module(self) -> nn.Module:
        """End the training of a pack of one, and return its model in evaluation mode."""
        self.learner.finish()
        every_step = replace(self.call, keep=self.task.length)
        weights, call = self._for_evaluation(slice(None), every_step)
        return self.network.as_module(weights, replace(call, outputs="all"))

    def examples(self, batch: Batch, seed_of: Tensor) -> tuple[Tensor, Tensor]:
        """Each trial's inputs, as its network takes them, and targets; or one set for all."""
        inputs, targets = batch["inputs"], batch["targets"]
        if inputs.shape[0] > 1:
            inputs, targets = inputs.index_select(0, seed_of), targets.index_select(0, seed_of)
        if self.task.symbolic and not self.network.first.takes_ids:
            inputs = one_hot(inputs, self.task.input_size)
        return inputs, targets

    def one_of_each_seed(self) -> tuple[Tensor, np.ndarray]:
        """Return one row for each seed, and each trial's index among those rows.

        Before training, the trials of a seed are identical, so one of them can stand for all.
        """
        _, firsts, copies = np.unique(self.seed_of.cpu(), return_index=True, return_inverse=True)
        return torch.from_numpy(firsts).to(self.seed_of.device), copies

    def keep(self, rows: Tensor) -> None:
        """Drop all trials but these."""
        self.seed_of = self.seed_of[rows]
        self.learner.keep(rows)

    def _for_evaluation(self, rows: Tensor | slice, call: Call) -> tuple[Weights, Call]:
        """Return the weights by name, and a call that holds batch norm's statistics."""
        network, learner, call = self.network, self.learner, replace(call, statistics={})
        weights = network.layout.unpack(learner.parameters[rows])
        weights |= network.frozen.unpack(learner.frozen[rows])
        if network.options.uses_batch_norm:
            sample = self.feed.sample("statistics", STATISTICS_SEQUENCES)
            network(weights, self.examples(sample, self.seed_of[rows])[0], call)
        return weights, call
