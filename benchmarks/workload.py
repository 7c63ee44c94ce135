"""The training that both sides of the speed benchmark do."""

from dataclasses import dataclass

import numpy as np

STEPS, EVAL_EVERY, EVAL_SIZE = 200, 50, 256
# Low enough that every trial stays finite, so that neither side stops one early.
LRS = [float(lr) for lr in np.geomspace(1e-5, 1e-2, 32)]


@dataclass(frozen=True)
class Workload:
    architecture: str
    hidden: int
    batch: int
    memory: int

    @property
    def size(self) -> str:
        return f"{self.hidden}/{self.batch}/{self.memory}"

    def space(self, seeds: int, steps: int = STEPS, **options: object) -> dict:
        return {
            "name": "benchmark",
            "task": {"name": "adding", "eval_size": EVAL_SIZE},
            "memory": self.memory,
            "lr": LRS,
            "architecture": {"name": self.architecture, "hidden": self.hidden, **options},
            "optimizer": "adam",
            "seeds": seeds,
            "training": {"steps": steps, "batch_size": self.batch, "eval_every": EVAL_EVERY},
        }

    @property
    def flops(self) -> float:
        """The recurrence's multiplications and additions in one trial. Activations are left out."""
        hidden, inputs = self.hidden, 2
        if self.architecture == "lru":
            driving, recurrent = 2 * hidden * inputs, 4 * hidden
        else:
            stacked = {"rnn": 1, "gru": 3, "lstm": 4}[self.architecture] * hidden
            driving, recurrent = stacked * inputs, stacked * hidden
        # The backward pass finds the gradients of weights and states, but not of the inputs.
        training = STEPS * self.batch * (2 * driving + 3 * recurrent)
        evaluation = (STEPS // EVAL_EVERY) * EVAL_SIZE * (driving + recurrent)
        return 2 * self.memory * (training + evaluation)
