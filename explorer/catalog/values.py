"""The types of option values. They accept text, since YAML scalars reach them unparsed."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

# Typed as Any because it stands in for a number until `Curve.resolved` supplies one.
AUTO: Any = "auto"
# The placeholder, in a curve's options, for a value that Optuna chooses.
TUNED = "tuned"


def rounded(value: float) -> float:
    """Round to 10 significant digits, so that two spellings of one number name one trial."""
    return float(f"{value:.10g}") + 0.0  # adding zero turns -0.0 into 0.0


def fold(name: Any) -> Any:
    """Spell a name the catalog's way: `Teacher-Student` is `teacher_student`."""
    return name.strip().lower().replace("-", "_") if isinstance(name, str) else name


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. Path's own method raises where no such user exists, as for `~data/x`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("It should be a number")
    if isinstance(value, str):
        if re.fullmatch(r"0\d\d", value):  # what is left of 1,000 in a list
            raise ValueError("Write thousands with no comma, and numbers with no leading zero")
        with suppress(ValueError):
            return float(value)  # so that `1e3` is also a whole number
    return value


def _or_auto(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return AUTO if fold(value) == AUTO else validate(value)


def _or_none(value: Any) -> Any:
    return None if fold(value) == "none" else value


Folded = BeforeValidator(fold)
OrAuto = WrapValidator(_or_auto)
OrNone = BeforeValidator(_or_none)

PathText = Annotated[str, BeforeValidator(_as_text)]
Whole = Annotated[int, BeforeValidator(_number)]
Real = Annotated[
    float, Field(allow_inf_nan=False), BeforeValidator(_number), AfterValidator(rounded)
]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, lt=1)]
Angle = Annotated[Real, Field(gt=0, le=6.2832)]
