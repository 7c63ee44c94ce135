"""The options of the training loop."""

from typing import Annotated, Literal

from pydantic import Field

from explorer.catalog.component import Component, SettingError
from explorer.catalog.values import Count, Folded, Whole


class Training(Component):
    """How long a trial trains, and what it records."""

    kind = "training"
    name = "training"

    steps: Count = Field(300, le=1_000_000, description="Optimizer steps.")
    batch_size: Count = Field(16, le=65_536, description="Sequences in a step.")
    schedule: Annotated[Literal["cosine", "linear", "constant"], Folded] = Field(
        "cosine", description="The lr schedule after warm-up: cosine, linear or constant."
    )
    warmup: Whole = Field(0, ge=0, description="Steps over which the lr rises from zero.")
    eval_every: Count = Field(50, description="Steps between held-out evaluations.")
    log_every: Count = Field(10, description="Steps between rows of history.")

    def check(self) -> None:
        if self.warmup > self.steps:
            raise SettingError(
                "warmup",
                f"The warm-up of {self.warmup} steps outlasts the {self.steps} of training. "
                "Lower warmup or raise steps.",
            )
