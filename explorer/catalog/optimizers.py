"""The optimizers' names and options."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from explorer.catalog.architecture import Architecture
from explorer.catalog.component import Component
from explorer.catalog.values import AUTO, Fraction, NonNegative, OrAuto, OrNone, Positive

Momentum = Annotated[Fraction, Field(description="The momentum factor.")]
Eps = Annotated[Positive, Field(ge=1e-30, description="Added to the root of the second moment.")]
Decoupled = Annotated[
    NonNegative, Field(description="Weights shrink by lr·weight_decay at each step.")
]


class Optimizer(Component):
    """Every option is a number or a flag that may differ between the trials of one pack."""

    kind = "optimizer"
    # Whether `code` updates a whole pack at once. If not, it builds one trial's torch optimizer.
    is_batched: ClassVar[bool] = True

    clip: Annotated[Positive | None, OrNone] = Field(
        None, description="Clip the norm of the whole gradient to this value."
    )
    noise: NonNegative = Field(
        0.0, description="Adds gradient noise of variance noise/(1+step)^noise_decay."
    )
    noise_decay: NonNegative = Field(
        0.55, description="How fast the noise decays; 0 keeps it constant."
    )
    weight_decay: NonNegative = Field(0.0, description="L2 penalty, added to the gradient.")
    recurrent_lr_factor: NonNegative = Field(
        1.0, description="Multiplies the lr of the recurrent parameters."
    )
    decay_recurrent: Annotated[bool, OrAuto] = Field(
        AUTO, description="Apply weight decay to recurrent parameters; auto follows the paper."
    )

    def at(self, architecture: Architecture) -> Self:
        return self._filled(decay_recurrent=architecture.decays_recurrent)

    @property
    def rule(self) -> str:
        """Optimizers with the same rule can share a pack."""
        return self.name

    def takes(self, option: str) -> bool:
        """Whether this is an option that can be tuned."""
        return option in self.option_names() and option not in self.cosmetic

    def checked(self, option: str, value: Any) -> Any:
        """Validate and convert a value of this option, or raise pydantic's error."""
        return getattr(type(self).model_validate(dict(self) | {option: value}), option)


class Sgd(Optimizer):
    """Stochastic gradient descent, as torch.optim.SGD."""

    name = "sgd"
    code = "explorer.optim.sgd:Sgd"

    momentum: Momentum = 0.0


class Adam(Optimizer):
    """Adam, as torch.optim.Adam."""

    name = "adam"
    code = "explorer.optim.adam:Adam"

    betas: tuple[Fraction, Fraction] = Field(
        (0.9, 0.999), description="The decay rates of the first and second moments."
    )
    eps: Eps = 1e-8


class AdamW(Adam):
    """Adam with decoupled weight decay, as torch.optim.AdamW."""

    name = "adamw"
    code = "explorer.optim.adam:AdamW"

    weight_decay: Decoupled = 0.01


class RmsProp(Optimizer):
    """RMSprop, as torch.optim.RMSprop."""

    name = "rmsprop"
    code = "explorer.optim.rmsprop:RmsProp"

    alpha: Fraction = Field(0.99, description="The decay rate of the second moment.")
    eps: Eps = 1e-8
    momentum: Momentum = 0.0


class Lion(Optimizer):
    """Steps by the sign of a momentum, with decoupled weight decay."""

    name = "lion"
    code = "explorer.optim.lion:Lion"

    weight_decay: Decoupled = 0.0
    betas: tuple[Fraction, Fraction] = Field(
        (0.9, 0.99), description="The momentum's weight in a step, and its decay."
    )


class Muon(Adam):
    """Orthogonalised momentum for matrices, and AdamW for the other tensors."""

    name = "muon"
    code = "explorer.optim.muon:Muon"

    weight_decay: Decoupled = 0.0
    momentum: Momentum = 0.95
    match_adam: bool = Field(
        True, description="Scale a matrix's step to the size of Adam's, so that one lr fits both."
    )


class Lars(Optimizer):
    """Moves each tensor by lr times its own norm."""

    name = "lars"
    code = "explorer.optim.fromage:Lars"


class Fromage(Optimizer):
    """LARS with a prefactor 1/√(1+lr²), which keeps norms from growing."""

    name = "fromage"
    code = "explorer.optim.fromage:Fromage"

    bound: Annotated[Positive | None, OrNone] = Field(
        None, description="Caps each tensor's norm at this multiple of its initial norm."
    )


OPTIMIZERS: tuple[type[Optimizer], ...] = (Sgd, Adam, AdamW, RmsProp, Lion, Muon, Lars, Fromage)
