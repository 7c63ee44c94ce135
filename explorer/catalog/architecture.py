"""The options that every architecture takes."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from explorer.catalog.component import Component, SettingError
from explorer.catalog.task import Task
from explorer.catalog.training import Training
from explorer.catalog.values import (
    AUTO,
    Count,
    Folded,
    Fraction,
    NonNegative,
    OrAuto,
    OrNone,
    Positive,
    Whole,
    fold,
)

MAX_HIDDEN = 16_384
# Beyond this many symbols, one-hot vectors and square matrices are too large to be of use.
MOST_ONE_HOT = 16_384

Layers = Annotated[Count, Field(le=1024, description="The number of stacked layers.")]
Residual = Annotated[bool, Field(description="Add each layer's output to its input.")]
Glu = Annotated[bool, Field(description="Follow each layer with a GELU and a gated linear unit.")]
BlockNorm = Annotated[
    Literal["none", "layer", "rms", "batch"],
    Folded,
    Field(description="Normalise each layer's input: none, layer, rms or batch."),
]
Convolution = Annotated[
    Whole, Field(ge=0, le=64, description="The width of the short causal convolution; 0 for none.")
]
FeedForward = Annotated[
    NonNegative,
    Field(le=64, description="The width of an MLP after each layer, over hidden; 0 for none."),
]
# These belong to several architectures, but not to all.
Heads = Annotated[Count, Field(description="The number of heads that the units are split into.")]
States = Annotated[Count, Field(le=4096, description="States in each channel.")]
Expand = Annotated[Count, Field(le=16, description="Channels for each hidden unit.")]
NegativeEigenvalues = Annotated[
    bool, Field(description="Let the transition's eigenvalues range from −1 to 1, not from 0.")
]


class Architecture(Component):
    kind = "architecture"
    # The class that builds the whole model. The default stacks the layer that `code` names.
    network: ClassVar[str] = "explorer.models.network:Network.build"
    # Whether the compiled kernels apply to it.
    uses_kernels: ClassVar[bool] = True
    # Whether it can be built at another width, which shows the role of each of its matrices.
    has_roles: ClassVar[bool] = True
    # Whether its layer is a linear map, so that a stack needs activations between the layers.
    linear_layer: ClassVar[bool] = False
    # Whether its authors apply weight decay to the recurrence's own parameters.
    decays_recurrent: ClassVar[bool] = False
    # Whether it has recurrent parameters at all.
    has_recurrence: ClassVar[bool] = True
    # Whether `convolution` is inside its layer. Otherwise the filter comes before the layer.
    has_own_convolution: ClassVar[bool] = False

    hidden: Annotated[Count, Field(le=MAX_HIDDEN), OrAuto] = Field(
        32, description="Units in each layer."
    )
    parameters: Annotated[Count | None, OrNone] = Field(
        None, description="A parameter count to aim for; hidden is then chosen to come nearest."
    )
    layers: Layers = 1
    residual: Residual = False
    block_norm: BlockNorm = "none"
    glu: Glu = False
    convolution: Convolution = 0
    feed_forward: FeedForward = 0.0
    tie_embeddings: bool = Field(
        False, description="Use one matrix to look symbols up and to predict them."
    )
    dropout: Fraction = Field(0.0, description="The dropout probability on each layer's state.")
    init_scale: NonNegative = Field(
        1.0, description="Multiplies the initial weights; 0 is allowed."
    )
    parametrization: Annotated[Literal["standard", "mup"], Folded] = Field(
        "standard", description="With mup, one lr is meant to suit every width."
    )
    base_hidden: Count = Field(
        32, le=MAX_HIDDEN, description="The width at which mup equals the standard parametrization."
    )

    @model_validator(mode="before")
    @classmethod
    def _hidden_follows_parameters(cls, options: dict[str, Any]) -> dict[str, Any]:
        is_sized = fold(options.get("parameters")) not in (None, "none")
        return {"hidden": AUTO} | options if is_sized else options

    @property
    def has_blocks(self) -> bool:
        parts = self.residual, self.glu, self.convolution, self.feed_forward, self.tie_embeddings
        return any(parts) or self.block_norm != "none"

    @property
    def is_linear(self) -> bool:
        return self.linear_layer and self.layers == 1 and not self.has_blocks

    @property
    def uses_batch_norm(self) -> bool:
        return "batch" in (self.block_norm, getattr(self, "norm", None))

    @property
    def hidden_step(self) -> int:
        """What `hidden` must be a multiple of."""
        return 1

    @property
    def width_step(self) -> int:
        """The same, but for an architecture whose heads multiply with its width."""
        return self.hidden_step

    @property
    def is_mup(self) -> bool:
        return self.parametrization == "mup"

    @property
    def parts(self) -> list["Architecture"]:
        return [self]

    def without_batch_norm(self) -> Self:
        names = ("block_norm", "norm")
        return self.with_options({n: "none" for n in names if getattr(self, n, None) == "batch"})

    def layer_at(self, index: int) -> "Architecture":
        """The options of one layer of the stack, from 0."""
        return self

    def built_at(self, hidden: int) -> Self:
        """The options that its layers are built with at this width."""
        return self.with_options({"hidden": hidden})

    def at(self, memory: float, task: Task) -> Self:
        """Return these options with `auto` replaced by its value for this memory and task."""
        return self

    def check(self) -> None:
        if (self.hidden == AUTO) != (self.parameters is not None):
            raise SettingError("hidden", "Give either a number as hidden, or parameters: not both.")
        widths = {"base_hidden": (self.base_hidden, self.hidden_step)} if self.is_mup else {}
        for option, (width, step) in (
            widths | {"hidden": (self.hidden, self.width_step or 1)}
        ).items():
            if width != AUTO and width % step:
                raise SettingError(
                    option,
                    f"With these options, {self.name} needs {option} to be a multiple of {step}, "
                    f"which {width} is not. Try {-(-width // step) * step}.",
                )

    def check_training(self, training: Training) -> None:
        if self.uses_batch_norm and training.batch_size < 2:
            raise SettingError(
                "block_norm" if self.block_norm == "batch" else "norm",
                "Batch norm has nothing to compare in a batch of 1. Raise training.batch_size, "
                "or use layer norm.",
            )

    def _check_range(self, quantity: str) -> None:
        low, high = getattr(self, f"min_{quantity}"), getattr(self, f"max_{quantity}")
        if AUTO not in (low, high) and low > high:
            raise SettingError(
                f"max_{quantity}",
                f"min_{quantity} is {low:g}, above max_{quantity}, {high:g}. "
                "Set both, with the smaller one first.",
            )


class Discretized(Architecture):
    min_step: Positive = Field(0.001, ge=1e-9, description="The smallest initial time step Δ.")
    max_step: Positive = Field(0.1, le=100, description="The largest initial time step Δ.")

    def check(self) -> None:
        super().check()
        self._check_range("step")
