"""The numeric axes of a search space: lr, memory and seeds."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from explorer.catalog.task import MAX_MEMORY
from explorer.catalog.values import Count, NonNegative, Positive, Whole, rounded
from explorer.space.document import Document, Place

LR = Annotated[Positive, Field(ge=1e-30, le=1e30)]  # float32 must hold it
_MEMORY = Annotated[NonNegative, Field(le=MAX_MEMORY)]
_SEED = Annotated[Whole, Field(ge=0, lt=2**53)]
_PER_DECADE = Annotated[Positive, Field(le=1e9)]


class LogRange(Sequence[float]):
    """A lazy geometric sequence that starts at `low`, with `high` as its last value.

    Anchoring at `low` keeps every earlier lr when the range is widened by whole decades.
    """

    def __init__(self, low: float, high: float, per_decade: float) -> None:
        self.low, self.high, self.per_decade = low, high, per_decade
        # A value within a quarter of a step of `high` would all but repeat it.
        self._below_high = max(math.ceil(math.log10(high / low) * per_decade - 0.25), low < high)

    def __len__(self) -> int:
        return self._below_high + 1

    def __getitem__(self, index: Any) -> Any:
        step = range(len(self))[index]
        if step == self._below_high:
            return self.high
        return rounded(self.low * 10 ** (step / self.per_decade))


def entries(document: Document, value: Any, place: Place) -> list[tuple[Place, Any]]:
    """Return the values of an axis, each with its place. A single value is an axis of one."""
    if hasattr(value, "__array__"):  # arrays, series and their scalars, from Python
        value = value.__array__().tolist()
    if not isinstance(value, list | tuple | range):
        return [(place, value)]
    if not value:
        raise document.error(place, "This list is empty, so nothing would run. Add a value.")
    return [((*place, index), item) for index, item in enumerate(value)]


def explain(error: ErrorDetails) -> str:
    """Reword a pydantic error to say what was given and what is allowed."""
    given = error["input"]
    rule = error["msg"].removeprefix("Value error, ").replace("Input should", "It should", 1)
    rule = rule.partition(", unable to parse")[0].partition(", got a number")[0]
    if given is None:
        return f"There is no value here. {rule}."
    shown, hint = reprlib.repr(given), ""
    with suppress(TypeError, ValueError, OverflowError):
        shown = shown if isinstance(given, bool) else f"{float(given):.10g}"
    if error["loc"] == ("warmup",):
        hint = " It counts steps."
    if isinstance(given, str) and "," in given:
        hint = " Write decimals with a point, and a list in brackets, as in [0.1, 2]."
    return f"{shown} is not allowed. {rule}.{hint}"


def read_lrs(document: Document, value: Any) -> Sequence[float]:
    if not isinstance(value, Mapping):
        return sorted(_numbers(document, LR, value, ("lr",)))
    bounds = {"per_decade": 3} | document.mapping(
        value, ("lr",), ("min", "max", "per_decade"), "An lr range"
    )
    for key in ("min", "max"):
        if key not in bounds:
            raise document.error(("lr",), f"Add {key!r}, as in {{min: 1e-5, max: 1}}.")
    low, high, per_decade = (
        _number(document, TypeAdapter(kind), bounds[key], ("lr", key))
        for key, kind in (("min", LR), ("max", LR), ("per_decade", _PER_DECADE))
    )
    if low > high:
        raise document.error(("lr", "min"), f"{low:g} is above max, {high:g}. Swap them.")
    return LogRange(low, high, per_decade)


def read_memories(document: Document, value: Any) -> Sequence[float]:
    return sorted(_numbers(document, _MEMORY, value, ("memory",)))


def read_seeds(document: Document, value: Any) -> Sequence[int]:
    if isinstance(value, range) and 0 <= value.start < value.stop < 2**53 and value.step > 0:
        return value  # so that it is counted before it is built
    if isinstance(value, list | tuple | range) or bool(getattr(value, "shape", None)):
        return sorted(_numbers(document, _SEED, value, ("seeds",)))
    count = Annotated[Count, Field(lt=2**53)]
    return range(_number(document, TypeAdapter(count), value, ("seeds",)))


def _numbers(document: Document, kind: Any, value: Any, place: Place) -> set[Any]:
    adapter = TypeAdapter(kind)
    return {_number(document, adapter, item, at) for at, item in entries(document, value, place)}


def _number(document: Document, adapter: TypeAdapter[Any], value: Any, place: Place) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise document.error(place, explain(error.errors()[0])) from None
