"""The context of one forward pass: kernels, dropout masks, batch statistics and probes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from explorer.kernels import Kernels
from explorer.kernels.stepwise import EPSILON, standardize


@dataclass(frozen=True)
class Call:
    kernels: Kernels
    # How many of the last time steps the layer must return outputs for.
    keep: int
    # Whether this is a training step. Built-in layers go by `masks` instead.
    training: bool = False
    # Dropout's factors, (trial, batch, unit): the same at every step. Empty outside training.
    masks: Mapping[str, Tensor] = field(default_factory=dict)
    # Batch norm's means and variances. With None, each batch uses its own; a dict keeps those of
    # the first batch that it sees, for all later ones.
    statistics: dict[str, tuple[Tensor, Tensor]] | None = None
    # Where probes collect a network's inner values.
    trace: dict[str, Tensor] | None = None
    # The prefix of the running layer's names.
    scope: str = ""
    # What a network with a wide readout returns: `all` its outputs, `Logits` that stand for them,
    # or `some` of them, which is enough to see whether they change.
    outputs: Literal["all", "logits", "some"] = "all"

    def mask(self, name: str) -> Tensor | None:
        return self.masks.get(self.scope + name)

    def last(self, sequences: Tensor, more: int = 0) -> Tensor:
        """The last `keep` + `more` steps. Slicing all of them would cost a copy of the gradient."""
        count = self.keep + more
        if count >= sequences.shape[1]:
            return sequences
        # The gradient of a slice is contiguous, so slice in the order in which the values lie.
        batch_axis = -1 if sequences.stride(2) == 1 else 2
        return sequences.movedim(2, batch_axis)[:, -count:].movedim(batch_axis, 2)

    def note(self, name: str, values: Tensor) -> None:
        if self.trace is not None:
            self.trace[self.scope + name] = values

    def look_up(self, weight: Tensor, ids: Tensor) -> Tensor:
        """W x for the one-hot x that (trial or 1, time, batch) ids stand for."""
        trials, width, _ = weight.shape
        # Each device has the form whose gradient it sums in a fixed order.
        if weight.is_cpu:
            columns = weight.gather(2, ids.flatten(1)[:, None].expand(trials, width, -1))
            values = columns.unflatten(2, ids.shape[1:]).movedim(1, -1)
        else:
            values = weight.mT[torch.arange(trials, device=ids.device)[:, None, None], ids]
        if self.trace is not None:
            self.trace.update({"lookup/weight": weight, "lookup/values": values})
        return values

    @property
    def needs_states(self) -> bool:
        """Whether a layer must build its states even if its kernel could skip them."""
        return self.trace is not None or self.mask("state") is not None

    def read(self, states: Tensor) -> Tensor:
        """Pass a layer's hidden states through here, to show them to probes and apply dropout."""
        self.note("state", states)
        mask = self.mask("state")
        return states if mask is None else states * mask[:, None]

    def normalize(self, kind: str, values: Tensor, name: str = "") -> Tensor:
        """Scale (..., batch, feature) values to unit size, with no learned gain.

        Batch statistics belong to one trial and one step, so they leak neither between trials
        nor from the future.
        """
        if kind != "batch":
            return standardize(values, centre=kind == "layer")
        variance, mean = torch.var_mean(values, -2, correction=0, keepdim=True)
        if self.statistics is not None:
            mean, variance = self.statistics.setdefault(self.scope + name, (mean, variance))
        return (values - mean) * (variance + EPSILON).rsqrt()
