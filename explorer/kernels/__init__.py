"""The recurrences that carry the models: a plain torch reference, and compiled versions of it.

Sequences are shaped (trial, time, batch, feature), and weights (trial, ...). Inputs that all
trials share have a trial axis of 1. Every state starts at zero.
"""

import importlib
from enum import IntEnum
from typing import Protocol, cast

import torch
from torch import Tensor


class Cell(IntEnum):
    """The dense recurrences. Gates are stacked in torch.nn's order: r, z, n and i, f, g, o."""

    LINEAR = 0
    TANH = 1
    GRU = 2
    LSTM = 3

    @property
    def gates(self) -> int:
        return (1, 1, 3, 4)[self]


class Kernels(Protocol):
    """What each of the modules `reference`, `cpu` and `cuda` provides. See `reference`."""

    NAME: str

    def dense(
        self,
        cell: Cell,
        inputs: Tensor,
        input_weight: Tensor,
        state_weight: Tensor,
        input_bias: Tensor,
        state_bias: Tensor,
        keep: int,
        mask: Tensor | None = None,
        gain: Tensor | None = None,
    ) -> Tensor: ...

    def diagonal(
        self, inputs: Tensor, decay: Tensor, input_weight: Tensor, output_weight: Tensor, keep: int
    ) -> Tensor: ...

    def scan(self, decay: Tensor, drive: Tensor) -> Tensor: ...


def kernels_for(device: torch.device, choice: str = "auto") -> Kernels:
    """Return the fastest kernels for a device, or the reference if `choice` asks for it."""
    name = device.type if choice == "auto" and device.type in ("cpu", "cuda") else "reference"
    return cast(Kernels, importlib.import_module(f"explorer.kernels.{name}"))
