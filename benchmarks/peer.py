"""The peer: one training at a time, with torch.nn's layers, as a competent user writes it.

It gets the same data, schedule and evaluations as Explorer, and the same easy wins: data made once
for each seed, a fused optimizer, denormals flushed and no waiting for the device inside a step.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn

from benchmarks.workload import EVAL_EVERY, EVAL_SIZE, STEPS, Workload
from explorer.catalog.tasks import Adding
from explorer.tasks import build_task
from explorer.tasks.streams import stream
from explorer.training.feed import BLOCK


class Cell(nn.Module):
    def __init__(self, name: str, hidden: int) -> None:
        super().__init__()
        self.cell, self.head = getattr(nn, name.upper())(2, hidden), nn.Linear(hidden, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.cell(inputs)[0][-1])


class Lru(nn.Module):
    def __init__(self, hidden: int, memory: int, fft: bool) -> None:
        super().__init__()
        modulus = torch.empty(hidden).uniform_((1 - 1 / memory) ** 2, 1 - 1e-6).sqrt()
        self.rate = nn.Parameter((-modulus.log()).log())
        self.angle = nn.Parameter((math.pi * torch.rand(hidden)).log())
        self.gamma = nn.Parameter((1 - modulus**2).sqrt().log())
        self.driving = nn.Parameter(torch.randn(hidden, 2, 2) / 2)
        self.reading = nn.Parameter(torch.randn(1, hidden, 2) / hidden**0.5)
        self.skip, self.fft = nn.Linear(2, 1, bias=False), fft

    def forward(self, inputs: Tensor) -> Tensor:
        length, log_decay = len(inputs), torch.complex(-self.rate.exp(), self.angle.exp())
        driving = torch.view_as_complex(self.driving) * self.gamma.exp()[:, None]
        reading = torch.view_as_complex(self.reading)
        if (
            self.fft
        ):  # of the layer's whole impulse response, which is far cheaper than of each state
            powers = (torch.arange(length, device=inputs.device)[:, None] * log_decay).exp()
            response = torch.fft.rfft(((powers * reading) @ driving).real, 2 * length, 0)
            spectrum = (torch.fft.rfft(inputs, 2 * length, 0) * response[:, None]).sum(-1, True)
            return torch.fft.irfft(spectrum, 2 * length, 0)[length - 1] + self.skip(inputs[-1])
        state, decay = 0, log_decay.exp()
        for drive in (inputs.to(driving.dtype) @ driving.T).unbind():
            state = decay * state + drive
        return (state @ reading.T).real + self.skip(inputs[-1])


@lru_cache(maxsize=4)
def data(workload: Workload, seed: int, device: str) -> tuple[list, list]:
    task = build_task(Adding(), workload.memory, seed, {})

    def tensors(inputs, targets):
        sequences = torch.from_numpy(inputs).transpose(0, 1).contiguous()
        return sequences.to(device), torch.from_numpy(targets[:, 0]).to(device)

    batches = []
    for index in range(math.ceil(STEPS / BLOCK)):
        block = task.sample(stream(seed, "batches", index), BLOCK * workload.batch)
        batches += map(tensors, *(array.reshape(BLOCK, -1, *array.shape[1:]) for array in block))
    return batches[:STEPS], tensors(*task.held_out(seed, EVAL_SIZE))


def train(workload: Workload, lr: float, seed: int, device: str = "cpu", fft: bool = True) -> float:
    """Return the final held-out loss."""
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    batches, held_out = data(workload, seed, device)
    if workload.architecture == "lru":
        model: nn.Module = Lru(workload.hidden, workload.memory, fft).to(device)
    else:
        model = Cell(workload.architecture, workload.hidden).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step, (inputs, targets) in enumerate(batches, 1):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        schedule.step()
        if step % EVAL_EVERY == 0:
            with torch.no_grad():
                loss = nn.functional.mse_loss(model(held_out[0]), held_out[1]).item()
    return loss


class Block(nn.Module):
    """A block of the suite `full`, around torch.nn's LSTM or torch's fused attention."""

    def __init__(self, name: str, hidden: int) -> None:
        super().__init__()
        self.is_lstm, filtered = name == "lstm", hidden * (1 if name == "lstm" else 3)
        self.norm = nn.RMSNorm(hidden)
        self.filter = nn.Conv1d(filtered, filtered, 4, padding=3, groups=filtered, bias=False)
        if self.is_lstm:
            self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        else:
            self.project, self.output = (nn.Linear(hidden, n * hidden, bias=False) for n in (3, 1))
        wide = nn.Linear(hidden, 2 * hidden), nn.GELU(), nn.Linear(2 * hidden, hidden)
        self.mlp = nn.Sequential(nn.RMSNorm(hidden), *wide)

    def forward(self, inputs: Tensor) -> Tensor:
        values = self.norm(inputs) if self.is_lstm else self.project(self.norm(inputs))
        values = self.filter(values.mT)[..., :-3].mT.contiguous()
        inputs = inputs + (self.lstm(values)[0] if self.is_lstm else self._attended(values))
        return inputs + self.mlp(inputs)

    def _attended(self, values: Tensor) -> Tensor:
        query, key, value = (part.contiguous() for part in values[:, None].chunk(3, -1))
        turns = rotary_turns(*key.shape[2:], key.device)
        query, key = (
            torch.view_as_real(torch.view_as_complex(part.unflatten(-1, (-1, 2))) * turns).flatten(
                3
            )
            for part in (query, key)
        )
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.output(mixed[:, 0])


@lru_cache(maxsize=4)
def rotary_turns(length: int, size: int, device: torch.device) -> Tensor:
    angles = torch.arange(length)[:, None] * 10_000 ** (-torch.arange(0, size, 2) / size)
    return torch.polar(torch.ones_like(angles), angles).to(device)


def in_blocks(name: str, hidden: int, inputs: int, outputs: int) -> nn.Module:
    blocks = Block(name, hidden), Block(name, hidden)
    return nn.Sequential(
        nn.Linear(inputs, hidden), *blocks, nn.RMSNorm(hidden), nn.Linear(hidden, outputs)
    )
