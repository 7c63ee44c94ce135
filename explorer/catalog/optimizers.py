"""The optimizers' names and options."""

from typing import Annotated

from pydantic import Field

from explorer.catalog.component import Component
from explorer.catalog.values import Fraction, NonNegative, OrNone, Positive


class Optimizer(Component):
    """Every option is a number that may differ between the trials of one pack."""

    kind = "optimizer"

    clip: Annotated[Positive | None, OrNone] = Field(
        None, description="The largest norm of a trial's whole gradient."
    )
    weight_decay: NonNegative = Field(0.0, description="L2 penalty, added to the gradient.")


class Sgd(Optimizer):
    """Stochastic gradient descent, as torch.optim.SGD."""

    name = "sgd"
    code = "explorer.optim.sgd:Sgd"

    momentum: Fraction = Field(0.0, description="The decay of the velocity.")


class Adam(Optimizer):
    """Adam, as torch.optim.Adam."""

    name = "adam"
    code = "explorer.optim.adam:Adam"

    betas: tuple[Fraction, Fraction] = Field(
        (0.9, 0.999), description="The decays of the first and second moments."
    )
    eps: Positive = Field(1e-8, ge=1e-30, description="Added to the root of the second moment.")


class AdamW(Adam):
    """Adam with decoupled weight decay, as torch.optim.AdamW."""

    name = "adamw"
    code = "explorer.optim.adam:AdamW"

    weight_decay: NonNegative = Field(
        0.01, description="Weights shrink by lr·weight_decay at each step."
    )


OPTIMIZERS: tuple[type[Optimizer], ...] = (Sgd, Adam, AdamW)
