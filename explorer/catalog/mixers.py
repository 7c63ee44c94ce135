"""The architectures whose state is a matrix for each head, and their own options."""

from typing import Annotated, Self

from pydantic import Field

from explorer.catalog.architecture import (
    Architecture,
    BlockNorm,
    Convolution,
    Discretized,
    Expand,
    Heads,
    NegativeEigenvalues,
    Residual,
    States,
)
from explorer.catalog.values import Count


class MatrixState(Architecture):
    has_own_convolution = True

    residual: Residual = True
    block_norm: BlockNorm = "rms"
    heads: Heads = 1

    @property
    def hidden_step(self) -> int:
        return self.heads

    @property
    def width_step(self) -> int:
        return self.base_hidden // self.heads if self.is_mup else self.hidden_step

    def built_at(self, hidden: int) -> Self:
        """Under muP the heads keep their size, and `heads` is their number at `base_hidden`."""
        heads = hidden * self.heads // self.base_hidden if self.is_mup else self.heads
        return self.with_options({"hidden": hidden, "heads": heads})

    @property
    def head_shape(self) -> tuple[int, int]:
        """The sizes K and V of a head's keys and values."""
        return self.hidden // self.heads, self.hidden // self.heads


class LinearAttention(MatrixState):
    """Attention with a feature map in place of the softmax: a sum of key-value products."""

    name = "linear_attention"
    code = "explorer.models.matrix_state:LinearAttention"
    has_recurrence = False


class Gla(MatrixState):
    """Gated linear attention: each row of the state decays at a rate that the input sets."""

    name = "gla"
    code = "explorer.models.matrix_state:Gla"

    @property
    def hidden_step(self) -> int:
        return 2 * self.heads

    @property
    def head_shape(self) -> tuple[int, int]:
        return self.hidden // self.heads // 2, self.hidden // self.heads


class Mamba2(MatrixState, Discretized):
    """Mamba-2: one decay for each head, and keys and queries that all heads share."""

    name = "mamba2"
    code = "explorer.models.matrix_state:Mamba2"

    convolution: Convolution = 4
    states: States = 16
    expand: Expand = 2
    negative_eigenvalues: NegativeEigenvalues = False

    @property
    def head_shape(self) -> tuple[int, int]:
        return self.states, self.expand * self.hidden // self.heads


class DeltaNet(MatrixState):
    """The delta rule: a write first erases what the state holds under its key."""

    name = "deltanet"
    code = "explorer.models.matrix_state:DeltaNet"
    has_recurrence = False

    convolution: Convolution = 4
    negative_eigenvalues: NegativeEigenvalues = False


class GatedDeltaNet(DeltaNet, Discretized):
    """The delta rule with Mamba-2's decay and an output gate."""

    name = "gated_deltanet"
    code = "explorer.models.matrix_state:GatedDeltaNet"
    has_recurrence = True

    @property
    def head_shape(self) -> tuple[int, int]:
        return self.hidden // self.heads, 2 * self.hidden // self.heads


class Kda(DeltaNet, Discretized):
    """Kimi Delta Attention: the delta rule with a decay for each key channel."""

    name = "kda"
    code = "explorer.models.delta_rules:Kda"
    has_recurrence = True


class DeltaProduct(GatedDeltaNet):
    """Gated DeltaNet with several delta steps for each token."""

    name = "delta_product"
    code = "explorer.models.delta_rules:DeltaProduct"

    negative_eigenvalues: NegativeEigenvalues = True
    reflections: Count = Field(2, le=16, description="The delta steps for each token.")


class Mamba3(MatrixState, Discretized):
    """Mamba-3: a trapezoidal step, and a state that the input turns as well as decays."""

    name = "mamba3"
    code = "explorer.models.mamba3:Mamba3"
    has_own_convolution = False

    states: Annotated[States, Field(ge=4)] = 16
    expand: Expand = 2
    rotation: bool = Field(True, description="Turn half of the state's channels.")

    @property
    def width_step(self) -> int:
        return self.base_hidden if self.is_mup else self.hidden_step

    @property
    def groups(self) -> int:
        """How many sets of heads have a q and a k of their own.

        Under muP they multiply with the width. One shared projection would be a readout, whose
        outputs start at 1/√m, and its norm would then magnify every update by √m.
        """
        return self.hidden // self.base_hidden if self.is_mup else 1

    @property
    def head_shape(self) -> tuple[int, int]:
        return self.states, self.expand * self.hidden // self.heads


class Mlstm(MatrixState):
    """xLSTM's matrix memory, with an exponential input gate and a normaliser."""

    name = "mlstm"
    code = "explorer.models.matrix_state:Mlstm"
