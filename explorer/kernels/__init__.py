"""The recurrences that carry the models: a plain torch reference, and compiled versions of it.

Sequences are shaped (trial, time, batch, feature), and weights (trial, ...). Inputs that all
trials share have a trial axis of 1. Every state starts at zero.
"""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from explorer.kernels import attention, reference, spectral, stepwise
from explorer.kernels.compiler.cell import TracedCell
from explorer.kernels.limits import DIRECT_CONVOLUTION_STEPS, DoesNotFit


class Kernels:
    """Runs each recurrence on a device's compiled kernel if it fits, and else on the reference.

    The methods are documented in `reference`, `stepwise` and `attention`. With no device,
    everything runs there.
    """

    def __init__(self, device: torch.device | None = None, choice: str = "auto") -> None:
        kind = device.type if device and choice != "reference" else None
        self.chosen = kind if kind in ("cpu", "cuda") else "reference"
        self._module = importlib.import_module(f"explorer.kernels.{self.chosen}")
        self.diagonal = self._module.diagonal
        self.min_gru, self.rg_lru = self._module.min_gru, self._module.rg_lru
        self.dense, self.selective_scan = self._or_plain("dense"), self._or_plain("selective_scan")
        self.linear, self.project = self._or_plain("linear"), self._or_plain("project")
        self.convolve, self.normalize = self._or_plain("convolve"), self._or_plain("normalize")
        self.activate = self._or_plain("activate")
        self.attend = getattr(self._module, "attend", attention.attend)
        # For the user: why some recurrence did not run on the kernels that were chosen. Each
        # note leads to its bare reason.
        self.fallbacks: dict[str, str] = {}

    @property
    def ran(self) -> str:
        """What a trial's row records."""
        return "reference" if self.fallbacks else self.chosen

    def arrange(self, sequences: Tensor) -> Tensor:
        """The same values, in the memory layout on which a block is fastest: see `cpu.lanes`."""
        if self.chosen != "cpu":
            return sequences
        return sequences.movedim(2, -1).contiguous().movedim(-1, 2)

    def recur(
        self, cell: TracedCell, weights: Mapping[str, Tensor], inputs: Tensor, keep: int
    ) -> Tensor | None:
        """A cell's last `keep` outputs from its generated loops. None asks for the plain loop."""
        if self.chosen != "reference":
            try:
                return cell.compiled(self._module.CellLoops, weights, inputs, keep)
            except DoesNotFit as reason:
                self.note_reference(str(reason))
        return None

    def scan(self, decay: Tensor, drive: Tensor) -> Tensor:
        # The compiled loops index both alike, and would read past the end of a smaller one.
        return self._module.scan(*torch.broadcast_tensors(decay, drive))

    def state_space(self, inputs: Tensor, systems: Tensor, skip: Tensor, keep: int) -> Tensor:
        """Run h_t = λ ⊙ h_{t−1} + x_t in each channel; return the last y_t = Re(c·h_t) + skip·x_t.

        `systems` is (trial, channel, 4, mode): the real and imaginary parts of λ, and then of c.
        """
        if self.chosen == "cpu" and keep <= DIRECT_CONVOLUTION_STEPS:
            return self._module.state_space(inputs, systems, skip, keep)
        if self.chosen != "reference":
            return spectral.state_space(inputs, systems, skip, keep)
        # Channels join the trial axis, so that each is a recurrence with one input and output.
        channels = inputs.expand(len(skip), -1, -1, -1).permute(0, 3, 1, 2).flatten(0, 1)[..., None]
        decay_re, decay_im, re, im = systems.flatten(0, 1).unbind(1)
        decay, reading = torch.cat([decay_re, decay_im], 1), torch.cat([re, -im], 1)[:, None]
        driving = torch.cat([torch.ones_like(re), torch.zeros_like(im)], 1)[..., None]
        outputs = self.diagonal(channels, decay, driving, reading, keep)[..., 0]
        outputs = outputs.unflatten(0, skip.shape).permute(0, 2, 3, 1)
        return inputs[:, -keep:] * skip[:, None, None] + outputs

    def delta_rule(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        decay: Tensor | None = None,
        write: Tensor | None = None,
        erase: Tensor | None = None,
    ) -> Tensor:
        """`decay` and `write` are 1 by default, and heads may share any operand but `value`."""
        trials, _, batch, heads, _ = value.shape
        one = value.new_ones(1, value.shape[1], 1, 1, 1)
        given = query, key, value, one if decay is None else decay, one if write is None else write
        operands = [operand.expand(trials, -1, batch, heads, -1) for operand in given]
        erase = None if erase is None else erase.expand_as(operands[-1])
        return self._or_plain("delta_rule")(*operands, erase)

    def _or_plain(self, name: str) -> Callable[..., Any]:
        """The chosen kernel, with the plain version for sizes that it cannot hold."""
        plain = getattr(stepwise, name, None) or getattr(reference, name)
        kernel = plain if self.chosen == "reference" else getattr(self._module, name)

        def run(*operands: Any, **options: Any) -> Any:
            try:
                return kernel(*operands, **options)
            except DoesNotFit as reason:
                self.note_reference(str(reason))
            return plain(*operands, **options)

        return run

    def note_reference(self, reason: str) -> None:
        """Record that a recurrence ran as a plain torch loop. A layer may call this itself."""
        if self.chosen != "reference":
            note = f"{reason}, so some trials run a plain torch loop, which is slower."
            self.fallbacks[note] = reason
