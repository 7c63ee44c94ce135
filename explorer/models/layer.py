"""The base class of layers, and helpers that draw initial weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from explorer.models.call import Call
from explorer.models.parameters import Parameter
from explorer.tasks.logits import Logits

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
Weights = Mapping[str, Tensor]

_CACHED_WEIGHTS = 1 << 20
# Up to this many symbols, a product with one-hot vectors is as fast as a lookup.
FEW_SYMBOLS = 64


class Layer(ABC):
    """A causal map of sequences, (trial, time, batch, feature). It is given its weights
    at each call, for all the trials of a pack.

    An architecture's layer is built as `Layer(options, input_size, output_size)`.
    """

    # Whether the layer ends in a linear map to `output_size`. If not, it returns `hidden` values.
    maps_to_output: ClassVar[bool] = False
    # Whether its inputs must be `hidden` wide, so that the network starts with a linear encoder.
    needs_encoder: ClassVar[bool] = False
    # Whether one-hot inputs must be given unit variance first.
    needs_standard_inputs: ClassVar[bool] = False
    # Whether its state is real parts followed by imaginary ones.
    complex_state: ClassVar[bool] = False
    # The matrices that multiply its inputs, if nothing else reads those. `from_ids` needs them.
    input_matrices: ClassVar[tuple[str, ...]] = ()

    # Its tensors by name. Their order is that of the random draws, so it never changes.
    parameters: dict[str, Parameter]
    # Floats kept for the backward pass, for each step of each sequence. Packs are sized by it.
    activations: int
    # How many more the reference keeps, where the compiled kernels compute them again.
    recomputed: int = 0
    # How many more than `activations` a GPU keeps. It is negative if a GPU keeps fewer.
    extra_on_gpu: int = 0
    # Besides its states, the floats for each step that are alive at once in a forward pass.
    working: int = 0
    # Whether a CPU's kernel finds its states again for the backward pass, and so keeps none.
    is_lean: bool = False
    # The width of what it passes to `call.read`, or 0 if it has no state.
    state_width: int = 0
    # If it has `logits`, how many it returns for each step.
    output_width: int = 0
    # Whether it is the first layer, and is given symbols as ids. The stack sets this.
    takes_ids: bool = False
    # What a layer that needs standard inputs, or the encoder before it, multiplies its inputs by.
    input_scale: float = 1.0
    # The tensors of other layers that it uses: its own name for each, and the network's.
    borrowed: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def initialize(self, rng: np.random.Generator) -> Arrays:
        """Draw one trial's weights."""

    @abstractmethod
    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        """Return the outputs of the last `call.keep` steps. Weights have a leading trial axis."""

    def from_ids(self, weights: Weights, ids: Tensor, call: Call) -> Tensor:
        """The outputs for the one-hot inputs that (trial or 1, time, batch) ids stand for.

        The looked-up columns become the inputs, and parts of an identity the input matrices. So
        the layer and its kernels run as they are, at a cost that the vocabulary does not affect.
        """
        matrices = [weights[name] for name in self.input_matrices]
        columns = call.look_up(torch.cat(matrices, 1), ids).contiguous()
        identity = torch.eye(columns.shape[-1], dtype=columns.dtype, device=columns.device)
        parts = identity.repeat(len(columns), 1, 1).split([it.shape[1] for it in matrices], 1)
        return self(
            {**weights, **dict(zip(self.input_matrices, parts, strict=True))}, columns, call
        )

    @property
    def lookup_width(self) -> int:
        """How many numbers `from_ids` looks up for a symbol."""
        return sum(self.shapes[name][0] for name in self.input_matrices)

    def gains_from_ids(self, symbols: int) -> bool:
        """The identity costs what one-hot vectors of its size do, and the lookup adds to that."""
        return bool(self.input_matrices) and symbols > self.lookup_width + 4 * FEW_SYMBOLS

    def logits(self, weights: Weights, inputs: Tensor, call: Call) -> Logits:
        """Its outputs, with the last product left undone."""
        raise NotImplementedError

    @property
    def shapes(self) -> Shapes:
        return {name: parameter.shape for name, parameter in self.parameters.items()}

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def state_size(self, length: int) -> int | None:
        """How many numbers it carries from one step to the next, if that is known."""
        return self.state_width

    def dropouts(self, rate: float) -> dict[str, tuple[int, float]]:
        """The width and rate of each mask that the layer asks `call` for."""
        return {"state": (self.state_width, rate)} if self.state_width else {}

    def constrain(self, weights: Weights) -> None:  # noqa: B027 (most layers have no constraint)
        """Project the weights back onto their constraint, in place, after an update."""

    def readout(self, hidden: int, output_size: int) -> "Layer | None":
        """The output layer after a stack of these. None gives a linear one, as in torch.nn."""
        return None

    def recomputed_at(self, length: int) -> int:
        return self.recomputed

    def multiplications(self, length: int, keep: int) -> int:
        """About how many multiplications a step of a sequence takes, or their equal in time."""
        looked_up = self.input_matrices if self.takes_ids else ()
        weights = sum(math.prod(it) for name, it in self.shapes.items() if name not in looked_up)
        weights += self.lookup_width**2 if looked_up else 0
        # A recurrence reads all its weights at every step, from main memory if they are too many.
        is_uncached = self.state_width and weights > _CACHED_WEIGHTS
        return weights * (4 if is_uncached else 1) + 3 * self.recomputed // 2


def uniform(rng: np.random.Generator, shapes: Mapping[str, tuple[int, ...]], fan_in: int) -> Arrays:
    """Draw every tensor from U(±1/√fan_in), as torch.nn does."""
    return {name: rng.uniform(-1, 1, shape) / fan_in**0.5 for name, shape in shapes.items()}


def uniform_matrices(rng: np.random.Generator, shapes: Shapes) -> Arrays:
    """Draw each matrix as torch.nn.Linear would, and leave the vectors at zero."""
    return {
        name: rng.uniform(-1, 1, shape) / shape[-1] ** 0.5 if len(shape) > 1 else np.zeros(shape)
        for name, shape in shapes.items()
    }


def orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """A uniformly random matrix with orthonormal rows or columns, whichever are fewer."""
    basis, triangle = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
    basis = basis * np.sign(np.diag(triangle))
    return basis if rows >= columns else basis.T


def log_time_scales(rng: np.random.Generator, longest: float, count: int) -> np.ndarray:
    """ln u for u from U(1, longest − 1). A gate with this bias remembers for 1 + u steps.

    This is chrono initialisation (Tallec & Ollivier 2018, arXiv:1804.11188).
    """
    return np.log(rng.uniform(1, longest - 1, count))


def step_biases(rng: np.random.Generator, low: float, high: float, count: int) -> np.ndarray:
    """Biases whose softplus, the time step Δ, is log-uniform between `low` and `high`."""
    return np.log(np.expm1(np.exp(rng.uniform(np.log(low), np.log(high), count))))


def one_hot(ids: Tensor, size: int) -> Tensor:
    return ids.new_zeros(*ids.shape, size, dtype=torch.float32).scatter_(-1, ids[..., None], 1.0)


def per_unit(vector: Tensor) -> Tensor:
    """A (trial, feature) weight, shaped to multiply sequences."""
    return vector[:, None, None]


def block_diagonal(blocks: Tensor) -> Tensor:
    """(trial, block, row, column) weights as one matrix for each trial. A matrix stays as it is."""
    if blocks.dim() == 3:
        return blocks
    return torch.diag_embed(blocks.permute(0, 2, 3, 1), dim1=1, dim2=3).flatten(3).flatten(1, 2)
