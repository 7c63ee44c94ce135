"""The recurrences that carry the models: a plain torch reference, and compiled versions of it.

Sequences are shaped (trial, time, batch, feature), and weights (trial, ...). Inputs that all
trials share have a trial axis of 1. Every state starts at zero.
"""

import importlib
from enum import IntEnum
from typing import Any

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


class Kernels:
    """Runs each recurrence on a device's compiled kernel if it fits, and else on the reference.

    The methods are documented in `reference`. With no device, everything runs there.
    """

    def __init__(self, device: torch.device | None = None, choice: str = "auto") -> None:
        kind = device.type if device and choice == "auto" else None
        self.chosen = kind if kind in ("cpu", "cuda") else "reference"
        self._module = importlib.import_module(f"explorer.kernels.{self.chosen}")
        self.diagonal = self._module.diagonal
        # For the user: why some recurrence did not run on the kernels that were chosen.
        self.fallbacks: set[str] = set()

    @property
    def ran(self) -> str:
        """What a trial's row records."""
        return "reference" if self.fallbacks else self.chosen

    def dense(
        self, cell: Cell, inputs: Tensor, input_weight: Tensor, state_weight: Tensor, *rest: Any
    ) -> Tensor:
        from explorer.kernels import reference

        operands: Any = (input_weight, state_weight, *rest)
        widest = self._module.widest_dense(cell, inputs.device)
        if state_weight.shape[2] <= widest:
            return self._module.dense(cell, inputs, *operands)
        self.note_reference(
            f"The {self.chosen} kernel holds {cell.name} layers of up to {widest} units here"
        )
        return reference.dense(cell, inputs, *operands)

    def scan(self, decay: Tensor, drive: Tensor) -> Tensor:
        # The compiled loops index both alike, and would read past the end of a smaller one.
        return self._module.scan(*torch.broadcast_tensors(decay, drive))

    def note_reference(self, reason: str) -> None:
        """Record that a recurrence ran as a plain torch loop. A layer may call this itself."""
        if self.chosen != "reference":
            self.fallbacks.add(f"{reason}, so some trials run a plain torch loop, which is slower.")
