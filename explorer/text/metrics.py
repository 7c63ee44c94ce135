"""Reading the metrics in a line of a training's output."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

# A line with one of these is a row of the history. The first that it has counts.
STEPS = "step", "global_step", "iter", "iteration"

_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NUMBER = re.compile(
    r"""(?<=[\s:=(\['"])
    (?P<number>[-+]?(?:
        \d{1,3}(?:[,_]\d{3})+(?:\.\d+)?(?![.]?\d)
        | (?:\d+\.\d*|\d+(?!,\d)|\.\d+)(?:e[-+]?\d+)?(?![.:]?\d)
        | (?:nan|inf|infinity)\b
    ))
    (?P<unit>\ %|[^\s,;|)\]}]*)""",
    re.VERBOSE | re.IGNORECASE,
)
_WORD = r"[^\W\d][\w/.@-]*"
# The words before a number, back to a punctuation mark or a wider gap.
_LABEL = re.compile(
    rf"""(?<![\w/.@-])(?:(?:INFO|DEBUG|WARNING)\ )?({_WORD}(?:\ {_WORD})*)
    (?:["']?\s*[:=│]\s*["']?|\s+)(?:(?:tensor|[aA]rray|np\.float\d+)\(\[?|\[\s*)?$""",
    re.VERBOSE,
)
_LONGEST_LABEL = 100
_PHASE = re.compile(r"(?<![\w/.-])(train|val|valid|validation|eval|test)(?![\w/.-])", re.IGNORECASE)
_UNITS = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}


def metric_name(printed: str) -> str:
    """`Val loss`, `val/loss` and `val_loss` are one name."""
    return "_".join(re.findall(r"[^\W_]+", printed.lower()))


def metrics_in(line: str) -> dict[str, float]:
    """The numbers in `name 1.5`, `name=1.5`, `name: 1.5`, or in a JSON object, by their names.

    A name is all the words before its number, so `val loss` is never taken for `loss`. Nor is
    `[val] loss`, or any loss or accuracy after such a word. A percentage becomes a share.
    """
    line = _STYLE.sub("", line).strip()
    if line.endswith("}"):
        with suppress(ValueError, RecursionError, OverflowError):
            return _in_object(json.loads(line[line.index("{") :]))
    found, start, phase = {}, 0, ""
    for match in _NUMBER.finditer(line):
        before = line[max(start, match.start() - _LONGEST_LABEL) : match.start()]
        label = _LABEL.search(before)
        phase = [phase, *_PHASE.findall(before[: label.start()] if label else before)][-1]
        if label:
            name, unit = metric_name(label[1]), match["unit"].strip()
            if name.endswith(("loss", "accuracy")) and not _PHASE.search(name.replace("_", " ")):
                name = metric_name(f"{phase} {name}")
            number = float(match["number"].replace(",", "")) * _UNITS.get(unit, 1)
            found[name] = number / 100 if unit.startswith("%") else number
        start = match.end()
    return found


def step_in(metrics: dict[str, float], names: tuple[str, ...] = STEPS) -> int | None:
    """Take the step out of a line's metrics."""
    steps = [metrics.pop(name) for name in names if name in metrics]
    return int(steps[0]) if steps and math.isfinite(steps[0]) and 0 <= steps[0] < 2**63 else None


def _in_object(fields: Any) -> dict[str, float]:
    """Null is a loss that was not measured, unless the line has no other: then it is NaN."""
    values = dict(_flattened(fields, ""))
    losses = {name: value for name, value in values.items() if name.endswith("loss")}
    found = {name: value for name, value in values.items() if value is not None}
    return found if found.keys() & losses.keys() else found | dict.fromkeys(losses, math.nan)


def _flattened(value: Any, name: str) -> Iterator[tuple[str, float | None]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(inner, f"{name} {key}")
    elif value is None:
        yield metric_name(name), None
    elif isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError):
            yield metric_name(name), float(value)
