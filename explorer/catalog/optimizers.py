"""The optimizers' names and options."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from explorer.catalog.architecture import Architecture
from explorer.catalog.component import Component
from explorer.catalog.values import AUTO, Count, Fraction, NonNegative, OrAuto, OrNone, Positive

Momentum = Annotated[Fraction, Field(description="The momentum factor.")]
Eps = Annotated[Positive, Field(ge=1e-30, description="Added to the root of the second moment.")]
Decoupled = Annotated[
    NonNegative, Field(description="Weights shrink by lr·weight_decay at each step.")
]
MATRIX_LR_FACTORS = ("input_lr_factor", "hidden_lr_factor", "readout_lr_factor")
ROLE_LR_FACTORS = (*MATRIX_LR_FACTORS, "vector_lr_factor")


class Optimizer(Component):
    """Every option is a number or a flag that may differ between the trials of one pack."""

    kind = "optimizer"
    # Whether `code` updates a whole pack at once. If not, it builds one trial's torch optimizer.
    is_batched: ClassVar[bool] = True
    # Whether it is known how its lr must follow the width under muP.
    has_mup_rule: ClassVar[bool] = True
    # Whether it keeps a square matrix for each axis of each weight matrix.
    is_preconditioned: ClassVar[bool] = False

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
    input_lr_factor: NonNegative = Field(
        1.0, description="Multiplies the lr of matrices whose fan-in does not grow with width."
    )
    hidden_lr_factor: NonNegative = Field(
        1.0, description="Multiplies the lr of matrices whose fan-in and fan-out both grow."
    )
    readout_lr_factor: NonNegative = Field(
        1.0, description="Multiplies the lr of matrices whose fan-in alone grows."
    )
    vector_lr_factor: NonNegative = Field(
        1.0, description="Multiplies the lr of biases, gains and other vectors."
    )
    decay_recurrent: Annotated[bool, OrAuto] = Field(
        AUTO, description="Apply weight decay to recurrent parameters; auto follows the paper."
    )

    def at(self, architecture: Architecture) -> Self:
        parts = [part for part in architecture.parts if part.has_recurrence] or architecture.parts
        return self._filled(decay_recurrent=all(part.decays_recurrent for part in parts))

    def lr_factor(self, role: str, is_recurrent: bool) -> float:
        return float(self.option(f"{role}_lr_factor")) * (
            self.recurrent_lr_factor if is_recurrent else 1
        )

    @property
    def needs_roles(self) -> bool:
        """Whether it treats input, hidden and readout matrices differently."""
        return len({self.option(name) for name in MATRIX_LR_FACTORS}) > 1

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
    has_mup_rule = False


class Fromage(Optimizer):
    """LARS with a prefactor 1/√(1+lr²), which keeps norms from growing."""

    name = "fromage"
    code = "explorer.optim.fromage:Fromage"
    has_mup_rule = False

    bound: Annotated[Positive | None, OrNone] = Field(
        None, description="Caps each tensor's norm at this multiple of its initial norm."
    )


class ScheduleFree(Adam):
    """Schedule-Free AdamW: an average of the iterates takes the place of a decaying lr."""

    name = "schedule_free"
    code = "explorer.optim.schedule_free:ScheduleFree"

    weight_decay: Decoupled = 0.0
    betas: tuple[Annotated[Fraction, Field(gt=0)], Fraction] = Field(
        (0.9, 0.999),
        description="The average's share in the weights, and the second moment's decay.",
    )
    decay_lr: bool = Field(
        False, description="Follow the schedule's decay too, and not only its warm-up."
    )


class Soap(Adam):
    """Adam in the eigenbasis of Shampoo's preconditioner."""

    name = "soap"
    code = "explorer.optim.soap:Soap"
    # A decomposition waits for the GPU.
    is_recordable = has_mup_rule = False
    is_preconditioned = True

    weight_decay: Decoupled = 0.01
    betas: tuple[Fraction, Fraction] = Field(
        (0.95, 0.95), description="The decay rates of the first and second moments."
    )
    frequency: Count = Field(10, description="Steps between updates of the eigenbases.")

    @property
    def rule(self) -> str:
        return f"{self.name} every {self.frequency}"


OPTIMIZERS: tuple[type[Optimizer], ...] = (
    *(Sgd, Adam, AdamW, RmsProp, Lion, Muon, Lars, Fromage, ScheduleFree, Soap),
)
