"""Classes as users write them, knowing nothing of packs."""

import numpy as np
import torch
from torch import nn


class PlainGru(nn.Module):
    def __init__(self, input_size, output_size, hidden=8):
        super().__init__()
        self.driving, self.recurrent = (
            nn.Linear(input_size, 3 * hidden),
            nn.Linear(hidden, 3 * hidden),
        )
        self.readout = nn.Linear(hidden, output_size)

    def forward(self, inputs):
        state, states = inputs.new_zeros(len(inputs), self.readout.in_features), []
        for step in inputs.unbind(1):
            xr, xz, xn = self.driving(step).chunk(3, -1)
            hr, hz, hn = self.recurrent(state).chunk(3, -1)
            keep = torch.sigmoid(xz + hz)
            state = (1 - keep) * torch.tanh(xn + torch.sigmoid(xr + hr) * hn) + keep * state
            states.append(state)
        return self.readout(torch.stack(states, 1))


class TorchCell(nn.Module):
    def __init__(self, input_size, output_size, hidden=8, cell="GRUCell"):
        super().__init__()
        self.cell = getattr(nn, cell)(input_size, hidden)
        self.readout = nn.Linear(hidden, output_size)

    def forward(self, inputs):
        state, states = None, []
        for step in inputs.unbind(1):
            state = self.cell(step, state)
            states.append(state[0] if isinstance(state, tuple) else state)
        return self.readout(torch.stack(states, 1))


class TorchLstm(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        self.lstm, self.readout = (
            nn.LSTM(input_size, 8, batch_first=True),
            nn.Linear(8, output_size),
        )

    def forward(self, inputs):
        return self.readout(self.lstm(inputs)[0])


class Branching(PlainGru):
    def forward(self, inputs):
        outputs = super().forward(inputs)
        return outputs if outputs.mean() > 0 else 0.5 * outputs


class Normed(nn.Module):
    def __init__(self, input_size, output_size, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(input_size, 8),
            nn.BatchNorm1d(8),
            nn.Tanh(),
            nn.Dropout(dropout),
            nn.Linear(8, output_size),
        )

    def forward(self, inputs):
        return self.layers(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])


class Rotating(nn.Module):
    """Complex weights, and a size that follows the memory."""

    def __init__(self, input_size, output_size, memory):
        super().__init__()
        self.decay = nn.Parameter(torch.polar(torch.full((memory,), 0.9), torch.rand(memory)))
        self.driving, self.readout = nn.Linear(input_size, memory), nn.Linear(memory, output_size)

    def forward(self, inputs):
        state, states = 0, []
        for drive in self.driving(inputs).unbind(1):
            states.append(state := self.decay * state + drive)
        return self.readout(torch.stack(states, 1).real)


class Peeking(PlainGru):
    def forward(self, inputs):
        return super().forward(inputs.flip(1)).flip(1)


class LastOnly(PlainGru):
    def forward(self, inputs):
        return super().forward(inputs)[:, -1]


class Broken(PlainGru):
    def forward(self, inputs):
        return self.missing_layer(inputs)


class Fixed:
    """The same batch at every step, so that a plain torch loop can follow it."""

    def __init__(self, memory):
        self.inputs = np.random.default_rng(0).standard_normal((8, memory, 2)).astype("float32")

    def sample(self, rng, count):
        inputs = self.inputs[np.arange(count) % 8]
        return inputs, inputs[..., :1].cumsum(1) / 2


class FirstSymbol:
    input_size = output_size = 4

    def __init__(self, memory):
        self.length = memory

    def sample(self, rng, count):
        symbols = rng.integers(4, size=(count, self.length))
        return symbols, symbols[:, 0]


class Absolute(Fixed):
    baseline = 3.0

    def loss(self, outputs, targets):
        return (outputs - targets).abs()


class Unsized:
    def sample(self, rng, count):
        return rng.random((count, 5, 1)), rng.integers(3, size=count)


class Masked(PlainGru):
    def __init__(self, input_size, output_size):
        super().__init__(input_size, output_size)
        self.readout.weight.register_hook(lambda gradient: 0 * gradient)


class TimeFirst(TorchLstm):
    def forward(self, inputs):
        self.lstm.batch_first = False
        return super().forward(inputs)


class Derived(Rotating):
    def __init__(self, input_size, output_size, weights=None, **options):
        super().__init__(input_size, output_size, **options)
        self.register_buffer("weights", torch.tensor([1.0] + weights, dtype=torch.float64))  # noqa: RUF005
        self.register_buffer("nothing", torch.empty(0))

    def forward(self, inputs):
        return super().forward(inputs) * (self.weights @ self.weights).float() * np.random.rand()


class Flat:
    def sample(self, rng, count):
        return (values := rng.random((count, 6))), values.cumsum(1)
