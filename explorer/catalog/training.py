"""The options of the training loop."""

from typing import Annotated, Literal

from pydantic import Field

from explorer.catalog.component import Component, SettingError
from explorer.catalog.values import Count, Folded, Positive, Whole


class Training(Component):
    """How long a trial trains, and what it records."""

    kind = "training"
    name = "training"

    steps: Count = Field(300, le=1_000_000, description="Optimizer steps.")
    batch_size: Count = Field(16, le=65_536, description="Sequences in a step.")
    schedule: Annotated[Literal["cosine", "linear", "constant", "wsd"], Folded] = Field(
        "cosine", description="The lr schedule after warm-up: cosine, linear, constant or wsd."
    )
    warmup: Whole = Field(0, ge=0, description="Steps over which the lr rises from zero.")
    cooldown: Positive = Field(
        0.2, le=1, description="The share of the steps, at the end, over which wsd decays."
    )
    cooldown_shape: Annotated[Literal["sqrt", "linear"], Folded] = Field(
        "sqrt", description="How wsd decays: sqrt for 1 − √p, or linear for 1 − p."
    )
    eval_every: Count = Field(50, description="Steps between held-out evaluations.")
    log_every: Count = Field(10, description="Steps between rows of history.")

    def check(self) -> None:
        if self.warmup > self.steps:
            raise SettingError(
                "warmup",
                f"The warm-up of {self.warmup} steps outlasts the {self.steps} of training. "
                "Lower warmup or raise steps.",
            )
