"""GPT-2's architecture at the size of nanoGPT's recipe for a CPU, with no biases."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

WIDTH, HEADS, LAYERS, SPREAD = 128, 4, 4, 0.02


def dense(inputs: int, outputs: int, spread: float = SPREAD) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=spread)
    return layer


def norm() -> nn.LayerNorm:
    layer = nn.LayerNorm(WIDTH, bias=False)
    layer.weight._no_weight_decay = True
    return layer


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The maps that write to the residual stream start smaller, by the root of their number.
        small = SPREAD / (2 * LAYERS) ** 0.5
        self.before_attention, self.before_mlp = norm(), norm()
        self.query_key_value, self.output = dense(WIDTH, 3 * WIDTH), dense(WIDTH, WIDTH, small)
        self.up, self.down = dense(WIDTH, 4 * WIDTH), dense(4 * WIDTH, WIDTH, small)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.query_key_value(self.before_attention(x)).unflatten(-1, (3, HEADS, -1))
        mixed = scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        return x + self.down(gelu(self.up(self.before_mlp(x))))


class Gpt(nn.Module):
    """Learned positions, and one table for the inputs and the outputs."""

    takes_ids = True

    def __init__(self, input_size: int, output_size: int, memory: float) -> None:
        super().__init__()
        self.table = nn.Parameter(SPREAD * torch.randn(input_size, WIDTH))
        self.positions = nn.Parameter(SPREAD * torch.randn(int(memory), WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), norm())

    def forward(self, ids: Tensor) -> Tensor:
        x = nn.functional.embedding(ids, self.table) + self.positions[: ids.shape[1]]
        return self.blocks(x) @ self.table.T
