"""The architectures' names and their own options."""

import pkgutil
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from explorer.catalog.architecture import (
    Architecture,
    BlockNorm,
    Convolution,
    Discretized,
    Expand,
    FeedForward,
    Glu,
    Heads,
    Layers,
    NegativeEigenvalues,
    Residual,
    States,
)
from explorer.catalog.mixers import (
    DeltaNet,
    DeltaProduct,
    GatedDeltaNet,
    Gla,
    Kda,
    LinearAttention,
    Mamba2,
    Mamba3,
    Mlstm,
)
from explorer.catalog.task import Task
from explorer.catalog.values import (
    AUTO,
    Angle,
    Count,
    Folded,
    Fraction,
    OrAuto,
    OrNone,
    Positive,
    Real,
    rounded,
)

Normalize = Annotated[
    bool, Field(description="Scale each state's input by a learned γ that starts at √(1−|λ|²).")
]


class Rnn(Architecture):
    """The tanh recurrence of torch.nn.RNN."""

    name = "rnn"
    code = "explorer.models.cells:Rnn"
    decays_recurrent = True


class Gated(Architecture):
    decays_recurrent = True

    init: Annotated[Literal["plain", "chrono"], Folded] = Field(
        "plain",
        description="Gate initialisation: the authors' (plain), or over many time scales (chrono).",
    )
    chrono_max: Annotated[Real, Field(ge=2), OrAuto] = Field(
        AUTO, description="The longest time scale of chrono init; auto is the memory."
    )

    def at(self, memory: float, task: Task) -> Self:
        return self._filled(chrono_max=max(2.0, memory)) if self.init == "chrono" else self

    def check(self) -> None:
        super().check()
        self._require("chrono_max", "init", "chrono")


class DenseGated(Gated):
    recurrent_dropout: Annotated[Fraction, OrAuto] = Field(
        AUTO, description="Dropout on the state that enters the gates; auto equals dropout."
    )

    def at(self, memory: float, task: Task) -> Self:
        return super().at(memory, task)._filled(recurrent_dropout=self.dropout)


class Gru(DenseGated):
    """The gated recurrent unit of torch.nn.GRU."""

    name = "gru"
    code = "explorer.models.cells:Gru"


class Lstm(DenseGated):
    """The long short-term memory of torch.nn.LSTM, or with its gates normalised."""

    name = "lstm"
    code = "explorer.models.cells:Lstm"

    norm: Annotated[Literal["none", "weight", "layer", "batch"], Folded] = Field(
        "none", description="Normalisation inside the cell: none, weight, layer or batch."
    )

    def implementation(self) -> Any:
        if self.norm == "none":
            return super().implementation()
        if self.norm == "weight":
            return pkgutil.resolve_name("explorer.models.normalized_lstm:WeightNormLstm")
        name = "LayerNormLstm" if self.norm == "layer" else "BatchNormLstm"
        return pkgutil.resolve_name(f"explorer.models.standardized_lstm:{name}")


class NormalizedLstm(DenseGated):
    """A weight-normalised LSTM, rescaled so that its state keeps unit variance."""

    name = "normalized_lstm"
    code = "explorer.models.normalized_lstm:NormalizedLstm"

    gamma_x: Positive = Field(2.0, le=100, description="The initial gain of the input.")
    gamma_h: Positive = Field(2.0, le=100, description="The initial gain of the state.")
    gamma_c: Positive = Field(1.0, le=100, description="The initial gain of the cell.")
    gate_spread: Annotated[Literal["root", "sum"], Folded] = Field(
        "root", description="The gates' assumed std: √(γx²+γh²) (root) or γx+γh (sum)."
    )


class Slstm(Architecture):
    """xLSTM's scalar memory: an LSTM with an exponential input gate and a normaliser."""

    name = "slstm"
    code = "explorer.models.slstm:Slstm"
    decays_recurrent = True

    heads: Heads = 1

    @property
    def hidden_step(self) -> int:
        return self.heads


class MinGru(Gated):
    """A GRU whose gate and candidate see only the input."""

    name = "min_gru"
    code = "explorer.models.gated_scans:MinGru"


class RgLru(Gated):
    """Griffin's real-gated linear recurrent unit."""

    name = "rg_lru"
    code = "explorer.models.gated_scans:RgLru"
    decays_recurrent = False

    heads: Heads = 1

    @property
    def hidden_step(self) -> int:
        return self.heads


class LinearRnn(Architecture):
    """A linear recurrence with a dense transition matrix."""

    name = "linear_rnn"
    code = "explorer.models.linear_rnn:LinearRnn"
    linear_layer = True


class BlockDiagonal(Architecture):
    """A linear recurrence whose transition matrix is made of small real blocks."""

    name = "block_diagonal"
    code = "explorer.models.linear_rnn:BlockDiagonal"
    linear_layer = True

    block_size: Count = Field(2, description="States in each block.")

    @property
    def hidden_step(self) -> int:
        return self.block_size


class ComplexDiagonal(Architecture):
    """A linear recurrence with complex diagonal decay λ, learned as real and imaginary parts."""

    name = "complex_diagonal"
    code = "explorer.models.diagonal:ComplexDiagonal"
    linear_layer = True

    normalize: Normalize = False
    init: Annotated[Literal["plain", "published"], Folded] = Field(
        "plain", description="With published, B, C and D start as in Zucchet & Orvieto's code."
    )
    min_modulus: Annotated[Fraction, OrAuto] = Field(
        AUTO, description="The smallest initial |λ|; auto is 1 − 1/memory."
    )
    max_modulus: Real = Field(1.0, gt=0, le=1, description="The largest initial |λ|.")
    min_angle: Real = Field(0.0, ge=-6.2832, description="The smallest initial angle of λ.")
    max_angle: Annotated[Angle, OrAuto] = Field(
        AUTO, description="The largest initial angle of λ; auto is the teacher's, or else π."
    )

    def at(self, memory: float, task: Task) -> Self:
        slowest = rounded(1 - 1 / max(memory, 1))
        return self._filled(min_modulus=slowest, max_angle=task.angle_range)

    def check(self) -> None:
        super().check()
        self._check_range("modulus")
        self._check_range("angle")


class Lru(ComplexDiagonal):
    """The linear recurrent unit: λ = exp(−exp ν + i·exp θ), which keeps |λ| below 1."""

    name = "lru"
    code = "explorer.models.diagonal:Lru"

    normalize: Normalize = True


class S4d(Discretized):
    """A diagonal state-space system for each channel, followed by a GLU."""

    name = "s4d"
    code = "explorer.models.s4d:S4d"
    linear_layer = True

    glu: Glu = True
    states: Count = Field(
        64, multiple_of=2, le=4096, description="Real states per channel; a complex mode has two."
    )

    @property
    def is_linear(self) -> bool:
        return False


class Mamba(Discretized):
    """Mamba's block: a short convolution, a selective recurrence and a gate."""

    name = "mamba"
    code = "explorer.models.mamba:Mamba"
    has_own_convolution = True

    residual: Residual = True
    block_norm: BlockNorm = "rms"
    states: States = 16
    expand: Expand = 2
    convolution: Convolution = 4
    negative_eigenvalues: NegativeEigenvalues = False


class Attention(Architecture):
    """A small causal transformer: a baseline that remembers without a recurrent state."""

    name = "attention"
    code = "explorer.models.attention:Attention"
    has_own_convolution = True
    has_recurrence = False

    layers: Layers = 2
    residual: Residual = True
    block_norm: BlockNorm = "layer"
    heads: Heads = 1
    position: Annotated[Literal["rotary", "none"], Folded] = Field(
        "rotary", description="The positional encoding: rotary or none."
    )
    feed_forward: FeedForward = 4.0
    qk_norm: bool = Field(False, description="Give each head's queries and keys an RMS norm.")
    window: Annotated[Count | None, OrNone] = Field(
        None, description="The latest steps that a query sees, its own included."
    )

    @property
    def hidden_step(self) -> int:
        return self.heads * (2 if self.position == "rotary" else 1)


class Mlp(Architecture):
    """A multilayer perceptron applied at each time step: a baseline with no memory."""

    name = "mlp"
    code = "explorer.models.mlp:Mlp"
    has_recurrence = False

    activation: Annotated[Literal["relu", "tanh", "gelu", "selu", "linear"], Folded] = Field(
        "relu", description="relu, tanh, gelu, selu or linear."
    )
    norm: Annotated[Literal["none", "layer", "batch"], Folded] = Field(
        "none", description="Normalisation before each activation: none, layer or batch."
    )
    init: Annotated[Literal["he", "lecun", "orthogonal", "torch"], Folded] = Field(
        "he", description="Variance 2/fan-in (he) or 1/fan-in (lecun); orthogonal; or torch's."
    )
    bias: bool = Field(True, description="Whether layers have biases.")


ARCHITECTURES: tuple[type[Architecture], ...] = (
    *(Rnn, Gru, Lstm, NormalizedLstm, Slstm),
    *(LinearRnn, BlockDiagonal, ComplexDiagonal, Lru),
    *(S4d, MinGru, RgLru, Mamba),
    *(LinearAttention, Gla, Mamba2, Mamba3, DeltaNet, GatedDeltaNet, Kda, DeltaProduct, Mlstm),
    *(Attention, Mlp),
)
