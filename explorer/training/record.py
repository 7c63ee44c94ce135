"""What a pack's training measured, on the host, in the units that the store keeps."""

from dataclasses import dataclass, field

import numpy as np

from explorer.training.probes import Measurement


@dataclass
class Record:
    """Arrays have one column for each trial, and hold NaN once that trial has been dropped."""

    baseline: np.ndarray
    target: np.ndarray
    # The objective is divided by this to give a stored loss.
    unit: np.ndarray
    tested_unit: np.ndarray
    # (steps, trial): the loss on each step's batch before its update, and its gradient's norm.
    train_loss: np.ndarray
    grad_norm: np.ndarray
    parameters: int
    state_size: int | None
    hidden: int
    device: str
    kernels: str = "reference"
    # The width of the widest filter over time inside a user's mixer.
    own_convolution: int = 0
    # The trials whose trained model was found to look at later inputs.
    saw_ahead: list[int] = field(default_factory=list)
    # By the number of steps taken: the held-out loss and accuracy.
    loss: dict[int, np.ndarray] = field(default_factory=dict)
    accuracy: dict[int, np.ndarray] = field(default_factory=dict)
    seconds: float = 0.0
    # The part of `seconds` that went to checking the kernels and to building the pack.
    setup_seconds: float = 0.0
    # By the probe's name and the number of steps taken.
    readings: dict[tuple[str, int], list[Measurement]] = field(default_factory=dict)
    # What the user should be told, though the trials ran.
    notes: list[str] = field(default_factory=list)
    # The smallest pack that these trials were in when it ran out of memory.
    too_many: int | None = None

    def add_steps(self, first: int, columns: np.ndarray, figures: np.ndarray) -> None:
        """Note (step, trial, 2) losses and norms, for the steps after the first `first`."""
        steps = slice(first, first + len(figures))
        self.train_loss[steps, columns] = figures[..., 0] / self.unit[columns]
        self.grad_norm[steps, columns] = figures[..., 1]

    def add_evaluation(self, step: int, columns: np.ndarray, figures: np.ndarray) -> None:
        both = np.full((len(self.unit), 2), np.nan)
        both[columns] = figures
        self.loss[step], self.accuracy[step] = both[:, 0] / self.tested_unit, both[:, 1]

    def add_readings(
        self, probe: str, step: int, columns: np.ndarray, readings: list[Measurement]
    ) -> None:
        values = np.full((len(readings), len(self.unit)), np.nan)
        values[:, columns] = [reading.values for reading in readings]
        pairs = zip(readings, values, strict=True)
        self.readings[probe, step] = [reading._replace(values=row) for reading, row in pairs]

    @property
    def final_loss(self) -> np.ndarray:
        return self.loss.get(len(self.train_loss), np.full(len(self.unit), np.nan))

    @property
    def diverged_step(self) -> np.ndarray:
        """The first step, from 1, with a loss or gradient that was not finite, or else 0."""
        broken = ~(np.isfinite(self.train_loss) & np.isfinite(self.grad_norm))
        broken[-1] |= ~np.isfinite(self.final_loss)
        return np.where(broken.any(0), broken.argmax(0) + 1, 0)
