"""A cell is one step of a recurrence, as torch.nn.LSTMCell is. Explorer compiles its time loop."""

import torch
from torch import Tensor, nn


class MinimalGatedUnit(nn.Module):
    """One gate both resets and updates the state (Zhou et al. 2016, arXiv:1603.09420)."""

    def __init__(self, input_size: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Linear(input_size + hidden, hidden)
        self.candidate = nn.Linear(input_size + hidden, hidden)

    def forward(self, x: Tensor, state: Tensor | None) -> Tensor:
        """`x` is (batch, input). Return the state: a tensor, or a tuple with the output first."""
        if state is None:
            state = x.new_zeros(len(x), self.gate.out_features)
        gate = self.gate(torch.cat([x, state], 1)).sigmoid()
        candidate = self.candidate(torch.cat([x, gate * state], 1)).tanh()
        return (1 - gate) * state + gate * candidate
