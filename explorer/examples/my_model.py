"""An architecture is any torch.nn.Module from (batch, time, input) to (batch, time, output)."""

import torch
from torch import Tensor, nn


class GatedCell(nn.Module):
    """h ← (1 − z)·h + z·tanh(W x + U h), with one gate z."""

    def __init__(self, input_size: int, output_size: int, hidden: int = 32) -> None:
        super().__init__()
        self.driving = nn.Linear(input_size, 2 * hidden)
        self.recurrent = nn.Linear(hidden, 2 * hidden, bias=False)
        self.readout = nn.Linear(hidden, output_size)

    def forward(self, inputs: Tensor) -> Tensor:
        state = inputs.new_zeros(len(inputs), self.recurrent.in_features)
        states = []
        for drive in self.driving(inputs).unbind(1):
            gate, candidate = (drive + self.recurrent(state)).chunk(2, -1)
            state = state + gate.sigmoid() * (candidate.tanh() - state)
            states.append(state)
        return self.readout(torch.stack(states, 1))
