"""Small mixers and cells of a user's, and the search space that the tests run them in."""

import torch
from torch import nn

from explorer import ops
from tests.support import cells, own_code

CPU, STEPS = torch.device("cpu"), 12
SPACE = {
    "task": {"name": own_code.Fixed, "eval_size": 8},
    "memory": 6,
    "lr": [0.01, 0.03],
    "optimizer": "adamw",
    "training": {"steps": STEPS, "batch_size": 8, "schedule": "constant"},
}


class Scanning(nn.Module):
    def __init__(self, hidden, heads=1):
        super().__init__()
        self.heads, self.gates = heads, nn.Linear(hidden, 2 * hidden)
        self.norm = nn.LayerNorm(hidden)

    def forward(self, x):
        decay, drive = (
            self.gates(x.view(-1, x.shape[-1])).view(*x.shape[:2], self.heads, -1).chunk(2, -1)
        )
        return self.norm(ops.scan(decay.sigmoid(), drive).view(x.shape)), None


class Fused(nn.GRU):
    def __init__(self, hidden, batch_first=True):
        super().__init__(hidden, hidden, batch_first=batch_first)


class Marked(Scanning):
    def __init__(self, hidden):
        super().__init__(hidden)
        self.gates.bias._optim = {"lr": 0.002, "weight_decay": 0.0}
        self.norm.weight._no_weight_decay = True


def mixer(forward):
    return {"mixer": type("Mine", (Scanning,), {"forward": forward})}


def cell(forward):
    return {"cell": type("Mine", (cells.Gru,), {"forward": forward})}
