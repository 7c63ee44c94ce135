"""Modules and optimizers with habits of published code, which a pack could get wrong.

Initial weights are fixed, so that a plain torch loop knows nothing of Explorer.
"""

import dataclasses
import functools
import logging
import random

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint


class Pure(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Linear(input_size, 8), nn.Linear(8, output_size)
        self.extend()

    def extend(self):
        pass

    def hidden(self, inputs):
        return self.first(inputs).cumsum(1).tanh()

    def forward(self, inputs):
        return self.last(self.hidden(inputs))


@dataclasses.dataclass
class Config:
    gain: float = 0.5


class Configured(Pure):
    """Much that is harmless: a config, functions, a constant, a frozen bias and a tied layer."""

    def extend(self):
        self.config, self.squash, self.shift = Config(), torch.tanh, torch.linspace(0, 1, 8)
        self.twice, self.norm = nn.ModuleList([nn.Linear(8, 8)] * 2), nn.BatchNorm1d(8)
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.norm.weight.requires_grad_(False)

    def hidden(self, inputs):
        values = self.norm(super().hidden(inputs).mT).mT * self.config.gain + self.shift
        return self.gain * self.twice[1](self.squash(self.twice[0](values)))


class Functional(Pure):
    """Harmless too: a partial, a bound method, a closure over a number, an array and a logger."""

    def extend(self, gain=2):
        self.squash, self.inner = functools.partial(torch.clamp, max=0.5), self.first.forward
        self.scaled, self.table = lambda values: gain * values, np.arange(3)
        self.log = logging.getLogger("model")

    def hidden(self, inputs):
        return self.squash(self.scaled(self.inner(inputs))) * int(self.table[1])


class CountsInAClosure(Pure):
    def extend(self):
        calls = 0

        def ramp(history=[]):  # noqa: B006
            nonlocal calls
            calls += 1
            history.append(calls)
            return min((calls + len(history)) / 60, 1)

        self.ramp = ramp

    def hidden(self, inputs):
        return super().hidden(inputs) * self.ramp()


class Unitary(Pure):
    """A factor of a QR decomposition is not contiguous."""

    def extend(self):
        self.turn = nn.Parameter(torch.linalg.qr(torch.randn(8, 8, dtype=torch.complex64))[0])
        self.calls = 0

    def hidden(self, inputs):
        self.calls += 1
        return (super().hidden(inputs).to(self.turn) @ self.turn).real


class Factorises(Pure):
    def hidden(self, inputs):
        torch.linalg.cholesky(4 * torch.eye(8) - self.first.weight @ self.first.weight.T / 4)
        return super().hidden(inputs)


class ComplexGain(Pure):
    def extend(self):
        self.gain = nn.Parameter(torch.randn(8, dtype=torch.complex64))

    def hidden(self, inputs):
        return (super().hidden(inputs) * self.gain * self.gain.conj().exp()).real


class SpectralNorm(Pure):
    def extend(self):
        parametrizations.spectral_norm(self.first)


class OldWeightNorm(Pure):
    def extend(self):
        nn.utils.weight_norm(self.first)


class MergesForEvaluation(Pure):
    def extend(self):
        self.extra, self.is_merged = nn.Parameter(torch.ones_like(self.last.bias)), False

    def train(self, mode=True):
        if mode == self.is_merged:
            self.last.bias.data.add_(self.extra.data, alpha=-1 if mode else 1)
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, inputs):
        return super().forward(inputs) + (0 if self.is_merged else self.extra)


class FrozenNorm(Pure):
    def extend(self):
        self.norm = nn.BatchNorm1d(8).eval()

    def hidden(self, inputs):
        return self.norm(super().hidden(inputs).mT).mT


class FrozenNormInAnAdapter(MergesForEvaluation):
    def extend(self):
        super().extend()
        self.norm = nn.BatchNorm1d(8).eval()

    def hidden(self, inputs):
        return self.norm(super().hidden(inputs).mT).mT


class Marked(Pure):
    def extend(self):
        self.first.weight.scale = 0.1

    def hidden(self, inputs):
        return super().hidden(inputs) * getattr(self.first.weight, "scale", 1) * 5


class CountsEveryCall(Pure):
    def extend(self):
        self.calls = 0

    def hidden(self, inputs):
        self.calls += 1
        return super().hidden(inputs) * min(self.calls / 30, 1)


class StartsFromItsFirstBatch(Pure):
    def extend(self):
        self.is_ready = False

    def hidden(self, inputs):
        if not self.is_ready:
            self.first.weight.data /= self.first(inputs).std().detach()
            self.is_ready = True
        return super().hidden(inputs)


class CarriesItsState(Pure):
    def extend(self):
        self.state = torch.zeros(8)

    def hidden(self, inputs):
        values = super().hidden(inputs) + self.state
        self.state = values.detach().mean((0, 1))
        return values


class CountsInABuffer(Pure):
    """It passes 2²⁴ only after the rehearsal."""

    def extend(self):
        self.register_buffer("seen", torch.tensor(0))

    def hidden(self, inputs):
        self.seen += 3_000_001 * self.training
        return super().hidden(inputs) * (1 + self.seen % 2)


class SkipsOnItsOwnSchedule(Pure):
    def extend(self):
        self.rare = nn.Linear(8, 8)
        self.register_buffer("step", torch.tensor(0))

    def hidden(self, inputs):
        self.step += self.training
        values = super().hidden(inputs)
        return values + self.rare(values) if self.step % 3 == 0 else values


class Unused(Pure):
    def extend(self):
        self.spare = nn.Parameter(torch.ones(1))

    def forward(self, inputs):
        return super().forward(inputs) * (1 if self.training else self.spare)


class ClampsItsWeights(Pure):
    """The bound is far from the initial weights, so a short comparison would see nothing."""

    def hidden(self, inputs):
        self.last.weight.data.clamp_(-0.4, 0.4)
        return super().hidden(inputs)


class ClampsWithoutGrad(Pure):
    def hidden(self, inputs):
        with torch.no_grad():
            self.last.weight.clamp_(-0.4, 0.4)
        return super().hidden(inputs)


class ClipsAGradient(Pure):
    def hidden(self, inputs):
        values = super().hidden(inputs)
        if values.requires_grad:
            values.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
        return values


class HooksAWeight(Pure):
    def extend(self):
        self.first.weight.register_hook(lambda gradient: gradient.relu())


class KeepsAList(Pure):
    def extend(self):
        self.watched = [self.first.bias]

    def hidden(self, inputs):
        return super().hidden(inputs) + self.watched[0].detach().clamp(min=0.7)


class KeepsAClosure(Pure):
    def extend(self):
        layer = self.first
        bias = layer.bias
        self.shifted = lambda inputs: layer(inputs) + bias

    def hidden(self, inputs):
        return self.shifted(inputs).tanh()


class SharesStorage(Pure):
    def extend(self):
        self.register_buffer("mirror", self.first.bias.data)

    def hidden(self, inputs):
        return super().hidden(inputs) + self.mirror


class Checkpointed(Pure):
    def hidden(self, inputs):
        return checkpoint(super().hidden, inputs, use_reentrant=False)


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        return values.sign()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Spiking(Pure):
    def hidden(self, inputs):
        return _Spike.apply(super().hidden(inputs))


class Double(Pure):
    def extend(self):
        self.double()

    def forward(self, inputs):
        return super().forward(inputs.double())


class OwnGenerator(Pure):
    def extend(self):
        self.generator = torch.Generator().manual_seed(1)

    def hidden(self, inputs):
        return super().hidden(inputs) + torch.randn(8, generator=self.generator).to(inputs) / 3


class Sparse(Pure):
    def extend(self):
        self.table = nn.Embedding(2, 8, sparse=True)

    def hidden(self, inputs):
        return super().hidden(inputs) + self.table((inputs[..., 0] > 0).long())


class Renormed(Sparse):
    def extend(self):
        self.table = nn.Embedding(2, 8, max_norm=1.0)


class FusedLstm(Pure):
    def extend(self):
        self.lstm = nn.LSTM(8, 8, batch_first=True)

    def hidden(self, inputs):
        return self.lstm(super().hidden(inputs))[0]


class RarelySkips(Pure):
    """Layer drop, too rare to show before training."""

    def extend(self):
        self.branch = nn.Linear(8, 8)

    def hidden(self, inputs):
        values = super().hidden(inputs)
        return values if self.training and random.random() < 0.1 else values + self.branch(values)


class UnfreezesLater(Pure):
    def extend(self):
        self.first.requires_grad_(False)

    def hidden(self, inputs):
        self.first.requires_grad_(True)
        return super().hidden(inputs)


def by_marks(params, lr):
    groups = [{"params": [it], "lr": lr * getattr(it, "scale", 1)} for it in params]
    return torch.optim.Adam(groups)


def by_shape(params, lr):
    groups = [{"params": [it], "weight_decay": it.ndim + it.is_complex()} for it in params]
    return torch.optim.AdamW(groups, lr=lr)


class Anneals(torch.optim.Adam):
    def step(self):
        super().step()
        self.param_groups[0]["lr"] *= 0.9


class Accumulates(torch.optim.SGD):
    """It clears the gradients only at every other step."""

    calls = 0

    def zero_grad(self):
        self.calls += 1
        if self.calls % 2:
            super().zero_grad()


class RebindsData(torch.optim.SGD):
    def step(self):
        for group in self.param_groups:
            for it in group["params"]:
                it.data = it.data - group["lr"] * it.grad.sign() / 10


def lbfgs(params, lr):
    return torch.optim.LBFGS(params, lr, max_iter=2)
