"""Losses with one value for each trial. Outputs are (trial, time, batch, out)."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

from torch import Tensor

from explorer.tasks.logits import Logits


class Objective(Protocol):
    @property
    def outputs(self) -> Literal["all", "logits"]:
        """Whether it needs a network's outputs as a tensor, or also takes `Logits`."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    def accuracy(self, outputs: Tensor, targets: Tensor) -> Tensor | None: ...

    def weight(self, targets: Tensor) -> Tensor:
        """A batch's weight in a mean over several batches, (trial or 1,)."""


@dataclass(frozen=True)
class SquaredError:
    """`factor` times the mean squared error."""

    outputs: ClassVar[Literal["all"]] = "all"
    factor: float = 1.0

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = outputs - targets
        return (errors * errors).flatten(1).mean(1) * self.factor

    def accuracy(self, outputs: Tensor, targets: Tensor) -> None:
        return None

    def weight(self, targets: Tensor) -> Tensor:
        return targets.new_full((1,), targets.shape[2])


@dataclass(frozen=True)
class CrossEntropy:
    """In nats, over the positions whose class is not negative."""

    outputs: ClassVar[Literal["logits"]] = "logits"
    # The most such positions in a sequence, if that is known. `Logits` then skip the others.
    answers: int | None = None

    def loss(self, outputs: Tensor | Logits, targets: Tensor) -> Tensor:
        outputs, targets = self._answered(outputs, targets)
        if isinstance(outputs, Logits):
            counted = (targets >= 0).to(outputs.dtype)
            shares = counted / counted.sum((1, 2), keepdim=True).clamp(min=1)
            return outputs.surprise(targets.clamp(min=0), shares)
        classes = targets.clamp(min=0).expand(outputs.shape[:-1])
        surprise = -outputs.log_softmax(-1).gather(-1, classes[..., None])[..., 0]
        return _mean_where(surprise, targets >= 0)

    def accuracy(self, outputs: Tensor | Logits, targets: Tensor) -> Tensor:
        outputs, targets = self._answered(outputs, targets)
        return _mean_where((outputs.argmax(-1) == targets).to(outputs.dtype), targets >= 0)

    def weight(self, targets: Tensor) -> Tensor:
        return (targets >= 0).flatten(1).sum(1)

    def _answered(
        self, outputs: Tensor | Logits, targets: Tensor
    ) -> tuple[Tensor | Logits, Tensor]:
        if self.answers is None or not isinstance(outputs, Logits):
            return outputs, targets
        # A fixed number of steps, since counting them would wait for the device.
        targets, steps = targets.sort(dim=1, descending=True, stable=True)
        return outputs.at(steps[:, : self.answers]), targets[:, : self.answers]


def _mean_where(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).flatten(1).sum(1) / counted.flatten(1).sum(1).clamp(min=1)
