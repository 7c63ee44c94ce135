"""The keys `refine` and `tune`: the parts of a search space that depend on its results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from explorer.catalog import Optimizer
from explorer.catalog.values import AUTO, Count, Folded, Positive, Real, fold
from explorer.custom.code.options import CustomOptimizer, Parameter
from explorer.custom.code.script import TunedSettings
from explorer.errors import suggest
from explorer.space.axes import LR, entries, explain
from explorer.space.document import Document, Place

# Tuning uses seeds from here up, so that the winner is reported on seeds that it was not tuned on.
FIRST_TUNING_SEED = 1_000_000_000
# Unless `max_trials` is given, refinement adds at most this many lrs to a curve.
USUAL_EXTRA_LRS = 50


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


Model = TypeVar("Model", bound=Frozen)


class Refinement(Frozen):
    """Find each curve's basin, edge and best lr, starting from the lrs given."""

    resolution: Annotated[Positive, Field(ge=0.001, le=1)] = Field(
        0.1, description="The widest gap, in decades, that may bracket a measure."
    )
    min_lr: LR = Field(1e-9, description="The lr range is not extended below this.")
    max_lr: LR = Field(1e3, description="The lr range is not extended above this.")
    max_trials: Count | None = Field(None, description="The most trials of one curve, in all.")

    @property
    def per_decade(self) -> int:
        """New lrs lie on a grid of 10, 20, 40, ... a decade, which contains each coarser grid."""
        return 10 << max(math.ceil(math.log2(0.1 / self.resolution) - 1e-9), 0)

    def most_lrs(self, declared: int, seeds: int) -> int:
        return self.max_trials // seeds if self.max_trials else declared + USUAL_EXTRA_LRS


class Range(Frozen):
    """The values that one option may take: its `choices`, or else numbers from `min` to `max`."""

    min: Real = 0.0
    max: Real = 0.0
    log: bool = False
    choices: tuple[Any, ...] = ()

    def place_of(self, value: Any) -> Any:
        """Return the value as Optuna sees it: the number itself, or the index of a choice."""
        choices = [_hashable(choice) for choice in self.choices]
        return choices.index(_hashable(value)) if choices else value

    def declared(self) -> Any:
        dumped = self.model_dump(mode="json")
        return dumped.pop("choices") or dumped


class Tuning(Frozen):
    """Let Optuna choose the optimizer's other settings for each curve."""

    objective: Annotated[Literal["best_loss", "basin_width"], Folded] = Field(
        "best_loss", description="best_loss is minimised, and basin_width maximised."
    )
    sampler: Annotated[Literal["tpe", "qmc", "random"], Folded] = "tpe"
    rounds: Count = Field(20, le=10_000, description="Settings to try, each at every lr.")
    seeds: Count = Field(3, le=10_000, description="Seeds of a round, apart from those reported.")
    ranges: dict[str, Range] = Field(description="For each option, {min, max, log} or a list.")

    def study(self, optimizer: Optimizer, lrs: Sequence[float]) -> "Study | None":
        """Return this optimizer's study, if any. Options that its entry sets are not tuned."""
        free = tuple(
            (name, span)
            for name, span in sorted(self.ranges.items())
            if optimizer.takes(name) and not optimizer.is_set(name)
        )
        if not free:
            return None
        return Study(self.objective, self.sampler, self.seeds, tuple(lrs), free, self.rounds)

    def declared(self) -> dict[str, Any]:
        ranges = {name: span.declared() for name, span in self.ranges.items()}
        return self.model_dump() | {"ranges": ranges}


@dataclass(frozen=True)
class Study:
    """Everything that decides the outcome of tuning one optimizer."""

    objective: str
    sampler: str
    seed_count: int
    lrs: tuple[float, ...]
    ranges: tuple[tuple[str, Range], ...]
    rounds: int

    @property
    def seeds(self) -> range:
        return range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + self.seed_count)

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.ranges]

    def identity(self) -> list[Any]:
        """Return what ids hash. `rounds` is left out, so raising it keeps the earlier rounds."""
        ranges = {name: span.declared() for name, span in self.ranges}
        return [self.objective, self.sampler, self.seed_count, self.lrs, ranges]


def read_refinement(document: Document, value: Any, lrs: int, seeds: int) -> Refinement | None:
    if not isinstance(value, Mapping):
        try:
            return Refinement() if TypeAdapter(bool).validate_python(value) else None
        except ValidationError:
            raise document.error(
                ("refine",),
                "Write `refine: true`, or options such as `refine: {resolution: 0.05}`.",
            ) from None
    rules = read_options(document, Refinement, value, ("refine",))
    if rules.min_lr >= rules.max_lr:
        raise document.error(("refine", "min_lr"), f"It must be below max_lr, {rules.max_lr:g}.")
    if rules.most_lrs(lrs, seeds) <= lrs:
        raise document.error(
            ("refine", "max_trials"),
            f"The grid alone gives each curve {lrs * seeds:,} trials, which leaves no room for "
            f"another lr. Give {(lrs + 1) * seeds:,} or more.",
        )
    return rules


def read_tuning(
    document: Document, value: Any, optimizers: Sequence[Optimizer], seeds: Sequence[int]
) -> Tuning:
    options = document.mapping(value, ("tune",), Tuning.model_fields, "tune")
    given = options.get("ranges")
    if not isinstance(given, Mapping) or not given:
        example = "ranges: {clip: {min: 0.01, max: 10}, momentum: [0, 0.9]}"
        raise document.error(("tune", "ranges"), f"Say what to tune, as in `{example}`.")
    # A user's code gets its names as it spells them.
    own = {fold(name): name for optimizer in optimizers for name in _own_arguments(optimizer)}
    is_script = isinstance(optimizers[0], TunedSettings)
    spelled = {key: str(key) if is_script else own.get(fold(key), fold(key)) for key in given}
    ranges = {
        name: _read_range(document, name, given[key], optimizers) for key, name in spelled.items()
    }
    _check_equal_tuning(document, list(ranges), optimizers)
    tuning = read_options(document, Tuning, options | {"ranges": ranges}, ("tune",))
    if any(0 <= seed - FIRST_TUNING_SEED < tuning.seeds for seed in seeds):
        raise document.error(
            ("seeds",), f"Tuning uses the seeds from {FIRST_TUNING_SEED:,} up. Report on others."
        )
    settings = math.prod(len(span.choices) or math.inf for span in ranges.values())
    return tuning.model_copy(update={"rounds": min(tuning.rounds, settings)})


def _own_arguments(optimizer: Optimizer) -> dict[str, Parameter]:
    return optimizer.settable(optimizer.user_code) if isinstance(optimizer, CustomOptimizer) else {}


def _check_equal_tuning(
    document: Document, names: Sequence[str], optimizers: Sequence[Optimizer]
) -> None:
    """Refuse to tune its rivals where a user's optimizer may have that option by another name."""
    for optimizer in optimizers:
        lacking = [name for name in names if not optimizer.takes(name)]
        numbers = [
            name
            for name, argument in _own_arguments(optimizer).items()
            if type(argument.default) in (int, float, NoneType) and not optimizer.is_set(name)
        ]
        if not (rivals := [other for other in optimizers if any(map(other.takes, lacking))]):
            continue
        tuned = [name for name in _own_arguments(optimizer) if name in names]
        # Not every optimizer has a momentum, but every one can have a weight decay.
        if "weight_decay" in lacking:
            lacking = ["weight_decay"]
            tuned = [name for name in tuned if not all(rival.takes(name) for rival in rivals)]
        elif not isinstance(optimizer, CustomOptimizer) or optimizer.user_code.is_installed:
            continue  # it has the usual names, as a built-in one does
        if (untuned := [name for name in numbers if name not in names]) and not tuned:
            raise document.error(
                ("tune", "ranges"),
                f"Its rivals would have their {lacking[0]} tuned, but {optimizer.name} has "
                f"no such argument, and would keep its defaults for {', '.join(untuned)}. Add "
                "a range for one of those, or set each in its entry to say that it is fixed.",
            )


def _read_range(
    document: Document, name: str, value: Any, optimizers: Sequence[Optimizer]
) -> Range:
    place = ("tune", "ranges", fold(name))
    if name == "lr":
        raise document.error(place, "Every round tries each lr of the key `lr`. Remove this range.")
    takers = [optimizer for optimizer in optimizers if optimizer.takes(name)]
    if not takers:
        names = dict.fromkeys(
            n for optimizer in optimizers for n in optimizer.option_names() if optimizer.takes(n)
        )
        raise document.error(place, f"No optimizer here has it to tune. {suggest(name, names)}")
    takers = [taker for taker in takers if not taker.is_set(name)]
    if not takers:
        raise document.error(
            place, "Every optimizer that has it sets it. Remove it from the entries to tune."
        )

    def checked(item: Any, at: Place) -> Any:
        try:
            return _hashable([taker.checked(name, item) for taker in takers].pop())
        except ValidationError as error:
            raise document.error(at, explain(error.errors()[0])) from None

    if not isinstance(value, Mapping):
        choices = dict.fromkeys(checked(item, at) for at, item in entries(document, value, place))
        if len(choices) < 2:
            raise document.error(place, "Give {min: ..., max: ...}, or a list of two or more.")
        if AUTO in choices:
            raise document.error(place, "`auto` cannot be tuned. List the values themselves.")
        return Range(choices=tuple(choices))
    bounds = document.mapping(value, place, ("min", "max", "log"), "A range")
    for end in ("min", "max"):
        if not isinstance(checked(bounds.get(end), (*place, end)), int | float):
            raise document.error((*place, end), "Give a number, or a list in the range's place.")
    span = read_options(document, Range, bounds, place)
    if span.min >= span.max:
        raise document.error((*place, "min"), f"It must be below max, {span.max:g}.")
    if span.max > 1 and all(type(checked(end, place)) is int for end in (span.min, span.max)):
        raise document.error(place, "It takes whole numbers. List them, as in [1, 2, 4].")
    if span.log and span.min <= 0:
        raise document.error((*place, "min"), "A log range must start above 0.")
    is_wide = span.min > 0 and span.max >= 10 * span.min
    return span if "log" in bounds else span.model_copy(update={"log": is_wide})


def read_options(document: Document, model: type[Model], value: Any, place: Place) -> Model:
    options = document.mapping(value, place, model.model_fields, str(place[-1]))
    try:
        return model(**options)
    except ValidationError as error:
        detail = error.errors()[0]
        raise document.error((*place, detail["loc"][0]), explain(detail)) from None


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
