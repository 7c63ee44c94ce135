"""The probes: measurements that help to explain a landscape, and do not affect training."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from explorer.catalog.component import Component
from explorer.catalog.values import Folded

STAGES = ("start", "end")


class Probe(Component):
    kind = "probe"
    derived = frozenset({"label"})
    # Whether it depends on the lr and the optimizer even before training.
    sees_optimizer: ClassVar[bool] = False
    # It also sees the weights after this many steps at the trial's full lr, taken on a copy.
    trial_steps: ClassVar[int] = 0
    # About how many compiled training steps it costs.
    cost_in_steps: ClassVar[int] = 50
    # What it keeps for each weight, in the units of an activation.
    weight_copies: ClassVar[int] = 4

    stage: Annotated[Literal["both", "start", "end"], Folded] = Field(
        "both", description="When to measure: before training (start), after it (end), or both."
    )

    @property
    def stages(self) -> tuple[str, ...]:
        return STAGES if self.stage == "both" else (self.stage,)


class Moments(Probe):
    """Second moments of the state, of its sensitivity to the recurrence, and of the gradient."""

    name = "moments"
    code = "explorer.training.probes.moments:measure"
    cost_in_steps = 200


class GradientScale(Probe):
    """The gradient scale coefficient, back through time and through depth."""

    name = "gsc"
    code = "explorer.training.probes.gradient_scale:measure"


class EffectiveDepth(Probe):
    """How many residual branches the gradient's paths cross."""

    name = "effective_depth"
    code = "explorer.training.probes.effective_depth:measure"


class Sharpness(Probe):
    """The Hessian's top eigenvalue, and the largest stable lr of SGD that it predicts."""

    name = "sharpness"
    code = "explorer.training.probes.sharpness:measure"
    cost_in_steps, weight_copies = 1500, 36


class Updates(Probe):
    """Each tensor's relative update, deep relative trust, and Adam's effective lr."""

    name = "updates"
    code = "explorer.training.probes.updates:measure"
    sees_optimizer = True


class Coordinates(Probe):
    """muP's coordinate check: the size of each block's activations after three steps."""

    name = "coordinates"
    code = "explorer.training.probes.coordinates:measure"
    sees_optimizer, trial_steps = True, 3

    stage: Annotated[Literal["start"], Folded] = Field(
        "start", description="It is measured only from the initial weights."
    )


PROBES: dict[str, type[Probe]] = {
    probe.name: probe
    for probe in (Moments, GradientScale, EffectiveDepth, Sharpness, Updates, Coordinates)
}
