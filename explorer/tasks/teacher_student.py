"""Imitate a random linear system (Zucchet & Orvieto 2024, arXiv:2405.21064)."""

from functools import cached_property

import numpy as np

from explorer.catalog import tasks
from explorer.streams import stream
from explorer.tasks.objectives import SquaredError
from explorer.tasks.task import Examples, Task


def shape_spectrum(matrix: np.ndarray, min_modulus: float, max_angle: float) -> np.ndarray:
    """Give each eigenvalue g the modulus ν + (1−ν)·tanh|g| and the angle arg(g)·θ0/π."""
    values, vectors = np.linalg.eig(matrix)
    modulus = min_modulus + (1 - min_modulus) * np.tanh(np.abs(values))
    values = modulus * np.exp(1j * np.angle(values) * max_angle / np.pi)
    return ((vectors * values[..., None, :]) @ np.linalg.inv(vectors)).real


class TeacherStudent(Task):
    """The teacher is h_t = A h_{t−1} + B x_t, y_t = C h_t + D x_t, with x_t iid N(0, 1).

    Its impulse response is k_0 = CB + D and k_j = C Aʲ B. Lag j acts on a share 1 − j/T of the
    steps, so predicting zero costs ½ Σ (1 − j/T) k_j², and the best predictor that sees only x_t
    costs the same sum without lag 0.
    """

    objective = SquaredError(0.5)
    input_size = output_size = 1

    def __init__(self, options: tasks.TeacherStudent, memory: float, seed: int) -> None:
        self.options, self.memory, self.seed = options, memory, seed
        self.length = self.scored = options.length

    @cached_property
    def response(self) -> np.ndarray:
        rng, states = stream(self.seed, "teacher"), self.options.states
        draw = rng.normal(0, states**-0.5, (states, states))
        transition = shape_spectrum(draw, 1 - 1 / self.memory, self.options.max_angle)
        state, reading = rng.normal(size=states), rng.normal(0, states**-0.5, states)
        response = np.empty(self.length)
        for lag in range(self.length):
            response[lag], state = reading @ state, transition @ state
        response[0] += rng.normal()
        if self.options.normalize:
            response /= np.sqrt(self._energies(response).sum())
        return response

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        inputs = rng.standard_normal((count, self.length))
        size = 1 << (2 * self.length - 1).bit_length()
        spectrum = np.fft.rfft(inputs, size) * np.fft.rfft(self.response, size)
        return inputs[..., None], np.fft.irfft(spectrum, size)[:, : self.length, None]

    @property
    def baseline(self) -> float:
        return self._memoryless_loss / self.loss_unit

    @property
    def loss_unit(self) -> float:
        return self._memoryless_loss if self.options.normalize else 1.0

    @cached_property
    def _memoryless_loss(self) -> float:
        return float(self._energies(self.response)[1:].sum() / 2)

    def _energies(self, response: np.ndarray) -> np.ndarray:
        return (1 - np.arange(self.length) / self.length) * response**2
