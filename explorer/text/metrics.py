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
        \d{1,3}(?:,\d{3})+(?![\d.])
        | (?:\d+\.\d*|\d+(?!,\d)|\.\d+)(?:e[-+]?\d+)?(?![.:]?\d)
        | (?:nan|inf|infinity)\b
    ))
    (?P<unit>[^\s,;|)\]}]*)""",
    re.VERBOSE | re.IGNORECASE,
)
_WORD = r"[^\W\d][\w/.@-]*"
# The words before a number, back to a punctuation mark or a wider gap.
_LABEL = re.compile(
    rf"""(?<![\w/.@-])(?:(?:INFO|DEBUG|WARNING)\ )?({_WORD}(?:\ {_WORD})*)
    (?:["']?\s*[:=]\s*["']?|\s+)(?:(?:tensor|[aA]rray|np\.float\d+)\(\[?|\[\s*)?$""",
    re.VERBOSE,
)
_LONGEST_LABEL = 100


def metric_name(printed: str) -> str:
    """`Val loss`, `val/loss` and `val_loss` are one name."""
    return "_".join(re.findall(r"[^\W_]+", printed.lower()))


def metrics_in(line: str) -> dict[str, float]:
    """The numbers in `name 1.5`, `name=1.5`, `name: 1.5`, or in a JSON object, by their names.

    A name is all the words before its number, so `val loss` is never taken for `loss`. A
    percentage becomes a share.
    """
    line = _STYLE.sub("", line).strip()
    if line.endswith("}"):
        with suppress(ValueError, RecursionError, OverflowError):
            return dict(_flattened(json.loads(line[line.index("{") :]), ""))
    found, start = {}, 0
    for match in _NUMBER.finditer(line):
        before = line[max(start, match.start() - _LONGEST_LABEL) : match.start()]
        if label := _LABEL.search(before):
            number = float(match["number"].replace(",", ""))
            found[metric_name(label[1])] = number / 100 if match["unit"][:1] == "%" else number
        start = match.end()
    return found


def step_in(metrics: dict[str, float], names: tuple[str, ...] = STEPS) -> int | None:
    """Take the step out of a line's metrics."""
    steps = [metrics.pop(name) for name in names if name in metrics]
    return int(steps[0]) if steps and math.isfinite(steps[0]) and 0 <= steps[0] < 2**63 else None


def _flattened(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(inner, f"{name} {key}")
    elif isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError):
            yield metric_name(name), float(value)
