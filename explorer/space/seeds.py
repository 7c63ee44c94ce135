"""`seeds: {min, max}`: more seeds where a comparison of two methods is still open."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from explorer.catalog import Component
from explorer.catalog.values import Count, fold
from explorer.errors import suggest
from explorer.space.adaptive import Frozen, read_options
from explorer.space.document import Document

MAX_PAIRS = 100_000
_METHODS = "architecture", "optimizer"


class MoreSeeds(Frozen):
    """Add seeds in rounds, until each comparison of two methods has a verdict."""

    min: Count = Field(5, ge=3, description="The seeds that every lr gets.")
    max: Count = Field(25, ge=5, le=1000, description="The most seeds of one curve.")
    decide: Literal["both", "loss", "width"] = Field(
        "both", description="Add seeds for the verdicts on tuned loss, on basin width, or on both."
    )
    versus: str | list[str] | None = Field(
        None, description="Compare only the architectures or optimizers of these labels or names."
    )
    within: Literal["architecture", "optimizer"] | None = Field(
        None, description="Compare only the methods that have this part in common."
    )
    stop_early: bool = Field(True, description="If false, every curve gets all its rounds.")

    @property
    def sizes(self) -> tuple[int, ...]:
        """The seeds at each look: 3, 5, 7, 11, 17, 25, 37 and so on. Odd counts have a median."""
        size, between = 3, []
        while size < self.max:
            between += [size] * (size > self.min)
            size = math.floor(1.5 * size) | 1
        return tuple(dict.fromkeys([self.min, *between, self.max]))

    def declared(self) -> dict[str, Any]:
        return {"min": self.min, "max": self.max} | self.model_dump(exclude_defaults=True)

    @property
    def names(self) -> list[str]:
        return [self.versus] if isinstance(self.versus, str) else self.versus or []

    def singles_out(self, *parts: Component) -> bool:
        called = {fold(part.label or part.name) for part in parts if part.kind in _METHODS}
        return not called.isdisjoint(map(fold, self.names))


def read_more_seeds(document: Document, value: Any) -> MoreSeeds | None:
    if not isinstance(value, Mapping):
        return None
    rules = read_options(document, MoreSeeds, value, ("seeds",))
    if rules.min > rules.max:
        raise document.error(("seeds",), f"min is {rules.min}, above max, {rules.max}. Set both.")
    return rules


def check_comparisons(
    document: Document, rules: MoreSeeds, parts: Sequence[Component], sizes: Mapping[str, int]
) -> None:
    """`sizes` has the length of each axis of the search space."""
    parts = [part for part in parts if part.kind in _METHODS]
    names = dict.fromkeys(part.label or part.name for part in parts)
    for name in (name for name in rules.names if fold(name) not in map(fold, names)):
        raise document.error(
            ("seeds", "versus"),
            f"No architecture or optimizer is called so. {suggest(name, names)}",
        )
    methods = sizes["architecture"] * sizes.get("optimizer", 1) * sizes.get("training", 1)
    shares = (methods // sizes[part.kind] for part in parts if rules.singles_out(part))
    singled_out = min(sum(shares), methods)
    pairs = math.comb(methods, 2) - (math.comb(methods - singled_out, 2) if singled_out else 0)
    if (count := pairs * sizes.get("task", 1) * sizes["memory"]) > MAX_PAIRS:
        raise document.error(
            ("seeds",),
            f"That makes {count:,} comparisons, over the limit of {MAX_PAIRS:,}. Name one "
            "architecture as `versus`, or split the search space.",
        )
