"""Small mixers and cells of a user's, and the search space that the tests run them in."""

import torch
from torch import nn

from explorer import ops
from explorer.kernels import Kernels
from explorer.space import ProbeRequest, Trial
from explorer.training.pack import Pack
from explorer.training.recovery import train_with_recovery
from tests.support import cells, own_code
from tests.support.building import space_of, trials_of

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


class OnOps(nn.Module):
    """A whole model of Gated DeltaNet's layers."""

    def __init__(self, input_size, output_size, hidden=8, heads=1, layers=1):
        super().__init__()
        self.encoder, self.readout = nn.Linear(input_size, hidden), nn.Linear(hidden, output_size)
        self.layers = nn.ModuleList(cells.GatedDeltaNet(hidden, heads) for _ in range(layers))

    def forward(self, x):
        x = self.encoder(x)
        for layer in self.layers:
            x = x + self.mix(layer, x)
        return self.readout(x)

    def mix(self, layer, x):
        return layer(x)


def mixer(forward):
    return {"mixer": type("Mine", (Scanning,), {"forward": forward})}


def cell(forward):
    return {"cell": type("Mine", (cells.Gru,), {"forward": forward})}


def pack_of(architecture, **changes):
    space = space_of(**SPACE | {"architecture": architecture} | changes)
    return Pack(trials_of(space), space.files, Kernels(CPU), CPU)


def records(architecture, **changes):
    space = space_of(**SPACE | {"architecture": architecture} | changes)
    trials = [
        Trial(it.curve, it.lr, it.seed, ProbeRequest(space.probes)) for it in trials_of(space)
    ]
    found = [record for _, record in train_with_recovery(trials, space.files, "cpu", "auto")]
    assert [it for it in found if isinstance(it, str)] == []
    return found


def plain_loss(architecture, lr, decay=0.5):
    """The model as it is before training, trained by an ordinary torch loop."""
    model = pack_of(architecture, lr=lr).as_module().train()
    inputs, targets = map(torch.from_numpy, own_code.Fixed(6).sample(None, 8))
    groups = [
        {"params": [it], "weight_decay": decay * (not hasattr(it, "_no_weight_decay"))}
        | getattr(it, "_optim", {})
        for it in model.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (model(inputs) - targets).square().mean().backward()
        optimizer.step()
    return (model.eval()(inputs) - targets).square().mean().item()
