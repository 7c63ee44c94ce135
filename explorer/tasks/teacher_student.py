"""Imitate a random linear system (Zucchet & Orvieto 2024, arXiv:2405.21064)."""

from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from explorer.catalog import tasks
from explorer.tasks.objectives import SquaredError
from explorer.tasks.streams import stream
from explorer.tasks.task import Examples, Generated

_PUBLISHED = Path(__file__).with_name("published_teacher.txt")


def shape_spectrum(matrix: np.ndarray, min_modulus: float, max_angle: float) -> np.ndarray:
    """Give each eigenvalue g the modulus ν + (1−ν)·tanh|g| and the angle arg(g)·θ0/π."""
    values, vectors = np.linalg.eig(matrix)
    modulus = min_modulus + (1 - min_modulus) * np.tanh(np.abs(values))
    values = modulus * np.exp(1j * np.angle(values) * max_angle / np.pi)
    return ((vectors * values[..., None, :]) @ np.linalg.inv(vectors)).real


class TeacherStudent(Generated):
    """The teacher is h_t = A h_{t−1} + B x_t, y_t = C h_t + D x_t.

    The input is x_t = s_t·u_t, where u is Gaussian with unit variance and autocorrelation ρ^|lag|,
    and s_t grows geometrically, with unit mean square. The baseline is the loss of the best
    predictor that knows only x_t and t. For iid input and the impulse response k, that is
    ½ Σ_{j≥1} (1 − j/T) k_j².

    A longer memory would be another teacher, so `test_factor` lengthens only the sequences. Only
    their added steps are scored.
    """

    objective = SquaredError(0.5)
    input_size = output_size = 1
    options: tasks.TeacherStudent

    def __init__(self, options: tasks.TeacherStudent, memory: float, seed: int) -> None:
        super().__init__(options, memory, seed)
        self.length = self.scored = options.length

    @cached_property
    def tested(self) -> "TeacherStudent":
        if self.options.test_factor == 1:
            return self
        changes = {"test_factor": 1, "length": self.length * self.options.test_factor}
        longer = TeacherStudent(self.options.with_options(changes), self.memory, self.seed)
        longer._scale = self._scale  # or normalising would make it another teacher
        longer.scored -= self.length
        return longer

    @cached_property
    def response(self) -> np.ndarray:
        return self._unscaled_response / self._scale

    @cached_property
    def _scale(self) -> float:
        return np.sqrt(self._variances(self._unscaled_response)[0]) if self.options.normalize else 1

    @cached_property
    def _unscaled_response(self) -> np.ndarray:
        rng, states = stream(self.seed, "teacher"), self.options.states
        is_drawn = self.options.teacher == "drawn"
        normals = rng.normal(size=(states + 1) ** 2) if is_drawn else np.loadtxt(_PUBLISHED)
        *rows, state, reading = normals[:-1].reshape(states + 2, states)
        draw, reading = np.array(rows) * states**-0.5, reading * states**-0.5
        transition = shape_spectrum(draw, 1 - 1 / self.memory, self.options.max_angle)
        response = np.empty(self.length)
        for lag in range(self.length):
            response[lag], state = reading @ state, transition @ state
        response[0] += normals[-1]
        return response

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        inputs, correlation = rng.standard_normal((count, self.length)), self.options.correlation
        if correlation:
            inputs[:, 1:] *= np.sqrt(1 - correlation**2)
            for step in range(1, self.length):
                inputs[:, step] += correlation * inputs[:, step - 1]
        inputs *= self._sizes
        size = 1 << (2 * self.length - 1).bit_length()
        spectrum = np.fft.rfft(inputs, size) * np.fft.rfft(self.response, size)
        outputs = np.fft.irfft(spectrum, size)[:, self.length - self.scored : self.length]
        return inputs[..., None], outputs[..., None]

    @property
    def baseline(self) -> float:
        return self.tested._memoryless_loss / self.tested.loss_unit

    @property
    def loss_unit(self) -> float:
        return self._memoryless_loss if self.options.normalize else 1.0

    @cached_property
    def _memoryless_loss(self) -> float:
        return self._variances(self.response)[1] / 2

    @cached_property
    def _sizes(self) -> np.ndarray:
        sizes = np.geomspace(1, self.options.growth, self.length)
        return sizes / np.sqrt(np.mean(sizes**2))

    def _variances(self, response: np.ndarray) -> tuple[float, float]:
        """Return the variance of y_t, and what x_t leaves unexplained, as means over scored t.

        y_t/s_t = Σ_{j≤t} c_j u_{t−j} with c_j = k_j·s_0/s_j. Let e_t = Σ_{j≤t} c_j ρ^(t−j). Its
        variance grows by 2 c_t e_t − c_t² at each step, and its covariance with u_t is Σ c_j ρʲ.
        """
        correlation, weights = self.options.correlation, response * self._sizes[0] / self._sizes
        echoes = np.fromiter(accumulate(weights, lambda echo, c: correlation * echo + c), float)
        variance = np.cumsum(2 * weights * echoes - weights**2)
        explained = np.cumsum(weights * correlation ** np.arange(self.length)) ** 2
        both = self._sizes**2 * np.stack([variance, variance - explained])
        return tuple(both[:, -self.scored :].mean(1))
