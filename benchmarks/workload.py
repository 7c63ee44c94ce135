"""The training that both sides of the speed benchmark do."""

import math
from dataclasses import dataclass

import numpy as np

STEPS, EVAL_EVERY, EVAL_SIZE = 200, 50, 256
# Low enough that every trial stays finite, so that neither side stops one early.
LRS = [float(lr) for lr in np.geomspace(1e-5, 1e-2, 32)]


@dataclass(frozen=True)
class Workload:
    # A name, or the entry of a user's layer.
    architecture: str | dict
    hidden: int
    batch: int
    memory: int
    task: str = "adding"

    @property
    def size(self) -> str:
        return f"{self.hidden}/{self.batch}/{self.memory}"

    def space(self, seeds: int, steps: int = STEPS, **options: object) -> dict:
        length = {} if self.task == "adding" else {"length": self.memory}
        entry = (
            self.architecture
            if isinstance(self.architecture, dict)
            else {"name": self.architecture}
        )
        return {
            "name": "benchmark",
            "task": {"name": self.task, "eval_size": EVAL_SIZE, **length},
            "memory": self.memory,
            "lr": LRS,
            "architecture": {**entry, "hidden": self.hidden, **options},
            "optimizer": "adam",
            "seeds": seeds,
            "training": {"steps": steps, "batch_size": self.batch, "eval_every": EVAL_EVERY},
        }

    @property
    def flops(self) -> float:
        """The multiplications and additions of one trial, with its evaluations."""
        evaluated = (STEPS // EVAL_EVERY) * EVAL_SIZE
        return STEPS * self.step_flops + 2 * evaluated * sum(self._products())

    @property
    def step_flops(self) -> float:
        """Those of one training step."""
        driving, inner = self._products()
        # The backward pass finds the gradients of weights and states, but not of the inputs.
        return 2 * self.batch * (2 * driving + 3 * inner)

    def _products(self) -> tuple[float, float]:
        """The multiply-adds of one sequence's forward pass: those on the inputs, and the rest.

        They are those of the matrices, the filters and the recurrence taken step by step, with the
        default options. Activations, norms and whatever is computed twice are left out.
        """
        h, length = self.hidden, self.memory
        inputs, scored = (2, 1) if self.task == "adding" else (1, length)
        rank = math.ceil(h / 16)
        # Attention's first layer runs at every step, where a query sees half of the keys.
        seen = length if scored == 1 else length / 2
        # The rows that the inputs drive; the work at each step; the further work at a scored step.
        driven, each, when_scored = {
            "rnn": (h, h * h, h),
            "gru": (3 * h, 3 * h * h, h),
            "lstm": (4 * h, 4 * h * h, h),
            "lru": (2 * h, 4 * h, 2 * h),
            "min_gru": (2 * h, h, h),
            "rg_lru": (h, 2 * h * h + h, h),
            # Each channel has 32 complex modes. A GLU follows.
            "s4d": (h, 4 * 32 * h, 2 * 32 * h + 2 * h * h + h),
            # Each of 2h channels has a projection, 4 taps, Δ, B, and 16 states to decay and write.
            "mamba": (h, 2 * h * (h + 4 + 2 * rank + 16 + 2 * 16), 2 * h * (2 * 16 + 2 * h) + h),
            # K = h/2 and V = h. The state is decayed and written, and read when scored.
            "gla": (h, 2 * h * h + h * h, 2.5 * h * h + h * h / 2 + h),
            # K = h and V = 2h. The state is also read by the key.
            "gated_deltanet": (h, 3 * h * h + 14 * h + 6 * h * h, 5 * h * h + 2 * h * h + 5 * h),
            "kda": (h, 3 * h * h + 9 * h + 3 * h * h, 4 * h * h + 5 * h),
            # Two writes, and one decay.
            "delta_product": (h, 6 * h * h + 27 * h + 10 * h * h, 5 * h * h + 2 * h * h + 5 * h),
            # K = 16 and V = 2h.
            "mamba3": (h, 2 * h * h + 23 * h + 2 * 32 * h, 4 * h * h + 16 * h + 32 * h + h),
            "attention": (h, 14 * h * h + length * h, 10 * h * h + 2 * seen * h + h),
        }[self.architecture]
        return length * driven * inputs, length * each + scored * when_scored
