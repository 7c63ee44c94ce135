"""The delta rule with a decay for each key channel, and with several steps for each token."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from explorer.catalog import mixers
from explorer.kernels.stepwise import Activation, Projection
from explorer.models.call import Call
from explorer.models.layer import Arrays, Weights, per_unit, step_biases
from explorer.models.matrix_state import DeltaNet, GatedDeltaNet, Gates
from explorer.models.parameters import matrix, vector


class Kda(DeltaNet):
    """Kimi Delta Attention (arXiv:2510.26692): DeltaNet whose state first decays
    by exp(−A·softplus(W₂W₁x + b)) in each key channel.

    A is one number for each head, from U(1, 16). The normalised output is multiplied by
    σ(G₂G₁x + c). Both pairs of matrices have the rank of a head's size.
    """

    options: mixers.Kda

    def __init__(self, options: mixers.Kda, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        hidden, rank = options.hidden, self.value_size
        self.parameters |= {
            "step_down": matrix(rank, hidden),
            "step_up": matrix(hidden, rank),
            "step_bias": vector(hidden, recurrent=True),
            "log_rate": vector(options.heads, recurrent=True),
            "gate_down": matrix(rank, hidden),
            "gate_up": matrix(hidden, rank),
            "gate_bias": vector(hidden),
        }
        self.activations += 9 * hidden
        self.working += 6 * hidden

    def initialize(self, rng: np.random.Generator) -> Arrays:
        options = self.options
        return super().initialize(rng) | {
            "step_bias": step_biases(rng, options.min_step, options.max_step, options.hidden),
            "log_rate": np.log(rng.uniform(1, 16, options.heads)),
        }

    def gate_projections(self, weights: Weights) -> dict[str, Projection]:
        # Multiplying each pair of matrices first spares a pass over the sequences.
        return super().gate_projections(weights) | {
            name: Projection(
                weights[f"{name}_up"] @ weights[f"{name}_down"], weights[f"{name}_bias"]
            )
            for name in ("step", "gate")
        }

    def gates(self, weights: Weights, logits: Weights, call: Call) -> Gates:
        step = softplus(logits["step"]).unflatten(-1, (-1, self.key_size))
        decay = (step * per_unit(-weights["log_rate"].exp())[..., None]).exp()
        return super().gates(weights, logits, call)._replace(decay=decay)

    def finish(self, weights: Weights, mixed: Tensor, gates: Tensor | None, call: Call) -> Tensor:
        assert gates is not None
        normalized = super().finish(weights, mixed, None, call)
        return call.kernels.activate(Activation.SIGMOID, call.last(gates), normalized)


class DeltaProduct(GatedDeltaNet):
    """Gated DeltaProduct (Siems et al. 2025, arXiv:2502.10297). At each token the state decays
    once, and takes n steps S ← S + β_j·k_j·(v_j − Sᵀk_j)ᵀ, each with projections of its own.

    That is Gated DeltaNet on a sequence n times as long, read at each token's last step.
    """

    options: mixers.DeltaProduct

    def __init__(self, options: mixers.DeltaProduct, input_size: int, output_size: int) -> None:
        self.writes = options.reflections
        super().__init__(options, input_size, output_size)
        self.parameters["beta"] = matrix(self.writes * options.heads, options.hidden)
        self.activations = self.writes * (self.activations + 6 * options.hidden)
        self.working *= self.writes
        self.recomputed *= self.writes
        self.extra_on_gpu *= self.writes

    def mix(
        self, weights: Weights, logits: Weights, q: Tensor, k: Tensor, v: Tensor, call: Call
    ) -> Tensor:
        def in_turn(*steps: Tensor) -> Tensor:
            """(trial, time, batch, head, size) tensors as one sequence, with batch innermost."""
            turned = torch.stack([step.movedim(2, -1) for step in steps], 2)
            return turned.flatten(1, 2).movedim(-1, 2)

        count = self.writes
        q, k = self.features(q, self.key_size**-0.5, call), self.features(k, 1, call)
        decay, beta, _ = self.gates(weights, logits, call)
        assert decay is not None and beta is not None
        beta = in_turn(*beta.chunk(count, 3))
        mixed = call.kernels.delta_rule(
            in_turn(*[q] * count),
            in_turn(*k.chunk(count, 3)),
            in_turn(*v.chunk(count, 3)),
            in_turn(decay, *[torch.ones_like(decay)] * (count - 1)),
            beta,
            beta,
        )
        return mixed.movedim(2, -1)[:, count - 1 :: count].contiguous().movedim(-1, 2)
