"""xLSTM's scalar memory (Beck et al. 2024, arXiv:2405.04517)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, logsigmoid

from explorer.catalog import architectures
from explorer.models.layer import Arrays, Weights, block_diagonal
from explorer.models.parameters import matrix, vector
from explorer.models.stepping import Stepping

State = tuple[Tensor, Tensor, Tensor, Tensor]


class Slstm(Stepping):
    """c_t = σ(f) ⊙ c + exp(i) ⊙ tanh z, n_t = σ(f) ⊙ n + exp(i), and h_t = σ(o) ⊙ c_t/n_t.

    (i, f, z, o) = W x_t + R h_{t−1} + b, where R has one block for each head. As in the authors'
    first block, R starts at 0, W from N(0, 2/(5·inputs)), and f's bias as a power law from 5 to −7.
    """

    input_matrices = ("weight_ih",)
    options: architectures.Slstm

    def __init__(self, options: architectures.Slstm, input_size: int, output_size: int) -> None:
        self.options, self.state_width = options, options.hidden
        self.parameters = {
            "weight_ih": matrix(4 * options.hidden, input_size),
            "weight_hh": matrix(
                4 * options.hidden, options.hidden // options.heads, recurrent=True
            ),
            "bias": vector(4 * options.hidden),
        }
        self.activations, self.recomputed = 12 * options.hidden, 12 * options.hidden

    def state_size(self, length: int) -> int:
        return 4 * self.state_width

    def initialize(self, rng: np.random.Generator) -> Arrays:
        shape, bias = (
            self.shapes["weight_ih"],
            np.zeros((4, self.options.heads, self.shapes["weight_hh"][1])),
        )
        bias[1] = 5 - 12 * np.linspace(0, 1, bias.shape[2]) ** 0.3
        return {
            "weight_ih": rng.normal(0, (2 / (5 * shape[1])) ** 0.5, shape),
            "weight_hh": np.zeros(self.shapes["weight_hh"]),
            "bias": bias,
        }

    def step(self, weights: Weights, x: Tensor, state: State | None) -> State:
        output, memory, total, level = state or (x.new_zeros(len(x), self.state_width),) * 4
        size = self.shapes["weight_hh"][1]
        recurrent = weights["weight_hh"]
        if size < self.state_width:  # one product compiles faster than one for each head
            recurrent = block_diagonal(recurrent.view(4, -1, size, size)).flatten(0, 1)
        gates = linear(x, weights["weight_ih"], weights["bias"]) + linear(output, recurrent)
        write, forget, candidate, read = gates.chunk(4, 1)
        # c and n are held divided by exp(level). Any level gives the same h, so it has no gradient.
        faded = level + logsigmoid(forget)
        level = torch.where(total == 0, write, torch.maximum(write, faded)).detach()
        kept, written = (faded - level).clamp(max=0).exp(), (write - level).exp()
        memory, total = kept * memory + written * candidate.tanh(), kept * total + written
        return read.sigmoid() * memory / total, memory, total, level
