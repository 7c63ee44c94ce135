"""The ordinary torch loop: each trial has real parameters and a real optimizer.

A step is `zero_grad`, forward, `backward`, clipping and `step`. The forward pass alone is shared
between trials, and only if the network allows it.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from explorer.errors import NotPackable
from explorer.models import Network
from explorer.models.parameters import as_reals, flattened, shaped_like
from explorer.optim.one_trial import BuiltInOptimizer
from explorer.space import Trial
from explorer.tasks.streams import stream
from explorer.training.learner import Learner, Loss
from explorer.training.seeding import seeded
from explorer.training.state import restored


class TorchLearner(Learner):
    """Replaces the matrix of `Learner` by separate parameters and optimizers for the trials."""

    def __init__(
        self,
        trials: Sequence[Trial],
        network: Network,
        parameters: Tensor,
        frozen: Tensor,
        files: Mapping[str, bytes],
    ) -> None:
        self._network, self.frozen = network, frozen
        self.alive = parameters.new_ones(len(trials), 1, dtype=torch.bool)
        self._runs = [_Run(*pair, network, files) for pair in zip(trials, parameters, strict=True)]
        if len(trials) > 1 and self._runs[0].needs_closure:
            raise NotPackable("its optimizer takes a closure")

    @property
    def parameters(self) -> Tensor:
        return torch.cat([flattened(run.parameters.values()) for run in self._runs]).float()

    def step(self, loss_of: Loss, lr_factor: Tensor, step: Tensor, noise: Tensor | None) -> Tensor:
        number, factor = int(step), float(lr_factor)

        def backward() -> Tensor:
            for run in self._runs:
                run.optimizer.zero_grad()
            loss = loss_of({} if self._network.holds_weights else self._stacked())
            loss.backward(torch.ones_like(loss))
            for run in self._runs:
                run.apply_multipliers()
            return loss.detach()

        with seeded(stream(self._runs[0].seed, "backward", number), self.alive.device):
            loss = backward()
        norms = torch.stack([run.gradient_norm() for run in self._runs])
        figures = torch.stack([loss.double(), norms], 1)
        self.alive &= (figures < math.inf).all(1, keepdim=True)
        for row in self.alive[:, 0].nonzero()[:, 0].tolist():
            run, own_noise = self._runs[row], None if noise is None else noise[row]
            run.update(factor, number, own_noise, lambda: backward()[0])
            weights = {name: parameter.detach()[None] for name, parameter in run.parameters.items()}
            self._network.constrain(self._network.frozen.unpack(self.frozen[row, None]) | weights)
        return figures

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with restored([run for run in self._runs if run.averages]):
            self.finish()
            yield

    def finish(self) -> None:
        """A schedule-free optimizer then puts its averaged weights in the parameters."""
        for run in self._runs:
            if run.averages and run.has_stepped:
                run.optimizer.eval()

    def next_update(self, rows: Tensor, gradient: Tensor, step: Tensor) -> Tensor:
        pairs = zip(rows.tolist(), gradient, strict=True)
        return torch.cat(
            [self._runs[row].next_update(gradient_row, int(step)) for row, gradient_row in pairs]
        )

    def effective_lr(self, rows: Tensor, step: Tensor) -> Tensor | None:
        run = self._runs[0]  # a built-in optimizer is here only for a module that runs alone
        if not isinstance(run.optimizer, BuiltInOptimizer):
            return None
        return run.optimizer.effective_lr(step)

    def keep(self, rows: Tensor) -> None:
        self._runs = [self._runs[row] for row in rows.tolist()]
        self.frozen, self.alive = self.frozen[rows], self.alive[rows]

    def _stacked(self) -> dict[str, Tensor]:
        """Autograd takes the gradients back from here to each trial's own parameters."""
        return self._network.frozen.unpack(self.frozen) | {
            name: torch.stack([as_reals(run.parameters[name]) for run in self._runs])
            for name in self._network.layout.parameters
        }


class _Run:
    """One trial's parameters and optimizer, with Explorer's clipping, noise and schedule."""

    def __init__(self, trial: Trial, row: Tensor, network: Network, files: Mapping[str, bytes]):
        self.seed, self._device, self._lr_factor = trial.seed, row.device, 1.0
        self._options = trial.curve.optimizer.at(trial.curve.architecture)
        self.parameters, self._layout = network.trial_parameters(row), network.layout
        with seeded(stream(self.seed, "optimizer"), self._device):
            build = BuiltInOptimizer if self._options.is_batched else self._options.implementation()
            self.optimizer = build(self._options, self.parameters, network.layout, trial.lr, files)
        described = (
            (parameter, self._layout.parameters[name])
            for name, parameter in self.parameters.items()
        )
        self._multiplied = [
            (parameter, p.multiplier) for parameter, p in described if p.multiplier != 1
        ]
        self.has_stepped = False
        is_built_in = isinstance(self.optimizer, BuiltInOptimizer)
        self.averages = self.optimizer.averages if is_built_in else hasattr(self.optimizer, "eval")
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is closure.empty

    def apply_multipliers(self) -> None:
        """As in `Learner._as_seen`."""
        for parameter, multiplier in self._multiplied:
            if parameter.grad is not None:
                parameter.grad.mul_(multiplier)

    def gradient_norm(self) -> Tensor:
        grads = [
            parameter.grad for parameter in self.parameters.values() if parameter.grad is not None
        ]
        dense = [grad.coalesce().values() if grad.is_sparse else grad for grad in grads]
        values = flattened(dense or [torch.zeros(1, device=self._device)])
        return torch.linalg.vector_norm(values, dtype=torch.float64)

    def update(
        self, lr_factor: float, step: int, noise: Tensor | None, backward: Callable[[], Tensor]
    ) -> None:
        def closure() -> Tensor:
            with torch.enable_grad():
                loss = backward()
            self._adjust_gradients(step, noise)
            return loss

        # As torch's CosineAnnealingLR and LinearLR do, this keeps the optimizer's own changes.
        for group in self.optimizer.param_groups if lr_factor != self._lr_factor else ():
            if group.get("lr") is not None:
                group["lr"] = group["lr"] * (lr_factor / self._lr_factor)
        self._lr_factor, self.has_stepped = lr_factor, True
        self._adjust_gradients(step, noise)
        try:
            with seeded(stream(self.seed, "optimizer", step), self._device):
                self.optimizer.step(**{"closure": closure} if self.needs_closure else {})
        except torch.linalg.LinAlgError:  # a preconditioner's way of diverging
            for parameter in self.parameters.values():
                parameter.detach().fill_(math.nan)

    def next_update(self, gradient: Tensor, step: int) -> Tensor:
        before = flattened(self.parameters.values())
        with restored(self):
            for name, values in self._layout.unpack(gradient[None]).items():
                parameter = self.parameters[name]
                parameter.grad = shaped_like(parameter, values)[0].to(parameter, copy=True)
            self.apply_multipliers()
            self.update(1.0, step, None, _no_closure)
            return before - flattened(self.parameters.values())

    @torch.no_grad()
    def _adjust_gradients(self, step: int, noise: Tensor | None) -> None:
        """As in `Optimizer.update`. A parameter with no gradient gets no noise either."""
        options = self._options
        with_gradient: dict[str, Any] = {
            name: parameter
            for name, parameter in self.parameters.items()
            if parameter.grad is not None
        }
        if options.clip is not None:
            scale = (options.clip / (self.gradient_norm() + 1e-6)).clamp(max=1)
            for parameter in with_gradient.values():
                parameter.grad.mul_(scale)
        if noise is not None and options.noise:
            deviation = math.sqrt(options.noise / step**options.noise_decay)
            noises = self._layout.unpack(noise[None])
            for name, parameter in with_gradient.items():
                added = deviation * shaped_like(parameter, noises[name])[0]
                parameter.grad = added.to(parameter) + parameter.grad


def _no_closure() -> Tensor:
    raise TypeError("the next step of an optimizer that takes a closure cannot be measured")
