"""S4D, the diagonal state-space layer (Gu et al. 2022)."""

import numpy as np
import torch
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels.limits import DIRECT_CONVOLUTION_STEPS
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights
from explorer.models.parameters import vector


class S4d(Layer):
    """Each channel is a system of its own, with `states`/2 complex modes A = −exp(a) + i·b.

    With Ā = exp(ΔA) and B̄ = (Ā − 1)/A: h_t = Ā ⊙ h_{t−1} + B̄ x_t and y_t = 2·Re(C·h_t) + D x_t.
    A starts at −½ + iπn, Δ is log-uniform, C is standard complex normal and D is N(0, 1).
    """

    needs_encoder = True

    def __init__(self, options: architectures.S4d, input_size: int, output_size: int) -> None:
        self.options, self.state_width, self.modes = options, options.hidden, options.states // 2
        count = options.hidden * self.modes
        self.parameters = {
            **dict.fromkeys(("log_rate", "frequency"), vector(count, recurrent=True)),
            **dict.fromkeys(("C_re", "C_im"), vector(count, scaled=True)),
            "log_step": vector(options.hidden, recurrent=True),
            "D": vector(options.hidden, scaled=True),
        }
        self.activations, self.recomputed = 2 * options.hidden, options.hidden * options.states
        self.working, self.extra_on_gpu = options.hidden, 14 * options.hidden

    def multiplications(self, length: int, keep: int) -> int:
        return self.state_width * (min(keep, DIRECT_CONVOLUTION_STEPS) + 8)

    def state_size(self, length: int) -> int:
        return self.state_width * self.options.states

    def initialize(self, rng: np.random.Generator) -> Arrays:
        options, count = self.options, self.state_width * self.modes
        return {
            "log_rate": np.full(count, np.log(0.5)),
            "frequency": np.tile(np.pi * np.arange(self.modes), self.state_width),
            "C_re": rng.normal(0, 0.5**0.5, count),
            "C_im": rng.normal(0, 0.5**0.5, count),
            "log_step": rng.uniform(
                np.log(options.min_step), np.log(options.max_step), self.state_width
            ),
            "D": rng.normal(size=self.state_width),
        }

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        rate, frequency, reading_re, reading_im = (
            weights[name].unflatten(1, (-1, self.modes))
            for name in ("log_rate", "frequency", "C_re", "C_im")
        )
        real, step = -rate.exp(), weights["log_step"].exp()[..., None]
        shrink, angle = (step * real).expm1(), step * frequency
        # Ā − 1, in a form that keeps its digits when Δ is small.
        moved_re = shrink * angle.cos() - 2 * (angle / 2).sin().square()
        moved_im = (shrink + 1) * angle.sin()
        scale = 2 / (real.square() + frequency.square())
        driving_re = (moved_re * real + moved_im * frequency) * scale
        driving_im = (moved_im * real - moved_re * frequency) * scale
        gain_re = reading_re * driving_re - reading_im * driving_im
        gain_im = reading_re * driving_im + reading_im * driving_re
        systems = torch.stack([moved_re + 1, moved_im, gain_re, gain_im], 2)
        return call.read(call.kernels.state_space(inputs, systems, weights["D"], call.keep))
