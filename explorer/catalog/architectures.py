"""The architectures' names and options."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from explorer.catalog.component import Component, SettingError
from explorer.catalog.tasks import Task
from explorer.catalog.values import AUTO, Angle, Count, Folded, Fraction, OrAuto, Real, rounded


class Architecture(Component):
    kind = "architecture"
    # Whether a single layer is a linear map from inputs to outputs.
    linear_layer: ClassVar[bool] = False

    hidden: Count = Field(32, le=16_384, description="Units in each layer's state.")
    layers: Count = Field(1, le=1024, description="Stacked layers.")

    @property
    def is_linear(self) -> bool:
        return self.linear_layer and self.layers == 1

    def at(self, memory: float, task: Task) -> Self:
        """Return these options with `auto` replaced by its value for this memory and task."""
        return self


class Rnn(Architecture):
    """The tanh recurrence of torch.nn.RNN."""

    name = "rnn"
    code = "explorer.models.cells:Rnn"


class Gated(Architecture):
    init: Annotated[Literal["plain", "chrono"], Folded] = Field(
        "plain", description="Biases as in torch.nn (plain), or spread over time scales (chrono)."
    )
    chrono_max: Annotated[Real, Field(ge=2), OrAuto] = Field(
        AUTO, description="Chrono's longest time scale; auto is the memory."
    )

    def at(self, memory: float, task: Task) -> Self:
        return self._filled(chrono_max=max(2.0, memory)) if self.init == "chrono" else self

    def check(self) -> None:
        self._require("chrono_max", "init", "chrono")


class Gru(Gated):
    """The gated recurrent unit of torch.nn.GRU."""

    name = "gru"
    code = "explorer.models.cells:Gru"


class Lstm(Gated):
    """The long short-term memory of torch.nn.LSTM."""

    name = "lstm"
    code = "explorer.models.cells:Lstm"


class LinearRnn(Architecture):
    """A linear recurrence with a dense transition matrix."""

    name = "linear_rnn"
    code = "explorer.models.linear_rnn:LinearRnn"
    linear_layer = True


class Diagonal(Architecture):
    linear_layer = True

    normalize: bool = Field(
        False, description="Scale each state's input by a learned γ that starts at √(1−|λ|²)."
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
        for quantity in ("modulus", "angle"):
            low, high = getattr(self, f"min_{quantity}"), getattr(self, f"max_{quantity}")
            if AUTO not in (low, high) and low > high:
                raise SettingError(
                    f"max_{quantity}",
                    f"min_{quantity} is {low:g}, above max_{quantity}, {high:g}. "
                    "Set both, with the smaller one first.",
                )


class ComplexDiagonal(Diagonal):
    """A linear recurrence with complex diagonal decay λ, learned as its two parts."""

    name = "complex_diagonal"
    code = "explorer.models.diagonal:ComplexDiagonal"


class Lru(Diagonal):
    """The linear recurrent unit: λ = exp(−exp ν + i·exp θ), which keeps |λ| below 1."""

    name = "lru"
    code = "explorer.models.diagonal:Lru"

    normalize: bool = Field(True, description=Diagonal.model_fields["normalize"].description)


ARCHITECTURES: tuple[type[Architecture], ...] = (Rnn, Gru, Lstm, LinearRnn, ComplexDiagonal, Lru)
