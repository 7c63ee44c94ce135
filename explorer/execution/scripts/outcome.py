"""A trial's result, from what it printed and how it ended."""

import json
import math
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from explorer.custom.code.fingerprints import UNOBSERVED
from explorer.custom.code.reads import NATIVE_READERS
from explorer.execution.scripts.output import HELD_OUT, Output
from explorer.execution.scripts.trial import HOW_TO_RETURN, Request

TIMED_OUT = "It timed out. Raise --pack-timeout if it was slow and not hung."
_LAST_LINES, _LONGEST_LINE, _NAMED_METRICS = 5, 300, 12


class Outcome(NamedTuple):
    # The last value of each metric. The loss of a trial that diverged is NaN.
    numbers: Mapping[str, float] = {}
    series: Mapping[str, list[tuple[int, float]]] = {}
    diverged_step: int | None = None
    seconds: float = 0.0
    error: str | None = None
    log: str = ""
    reads: Mapping[str, str] = {}
    notes: tuple[str, ...] = ()


def outcome_of(
    request: Request, output: Output, status: int | None, seconds: float, reads: Mapping[str, str]
) -> Outcome:
    """`status` is the exit status, or None if the trial ran out of time."""
    series = {name: values.points for name, values in output.series.items()}
    returned = output.ending.get("numbers")
    numbers = output.last | (returned or {})
    error = output.ending.get("error")
    has_wrapper = any(path[0] == UNOBSERVED and path[1:] not in NATIVE_READERS for path in reads)
    if output.is_diverged and not returned:  # a script may well stop at that, with an error
        numbers["loss"], error = math.nan, None
    elif status is None and not output.ending:
        error = TIMED_OUT
    elif not error and (status if request.is_command else returned is None):
        error = _cause_of_death(status or 0, output.text)
    elif output.has_crashed and has_wrapper:
        # A shell gives the status of a pipe's last program, such as `tee`.
        error = _with_last_lines("It ended in a traceback.", output.text)
    elif not error and "loss" not in numbers:
        error = _no_loss(request, output)
    if not 0 <= numbers.get("accuracy", 0) <= 1 and math.isfinite(numbers["accuracy"]):
        # It is on some other scale, so it is kept as any further metric is.
        numbers["printed_accuracy"] = numbers.pop("accuracy")
        series |= {"printed_accuracy": series.pop("accuracy")} if "accuracy" in series else {}
    step = output.diverged_step if output.is_diverged else None
    notes = () if error else tuple(_notes(request, output))
    return Outcome(numbers, series, step, seconds, error, output.text, reads, notes)


def _notes(request: Request, output: Output) -> Iterator[str]:
    name = request.code.name
    for key in output.ending.get("ignored", ()):
        yield f"Your function's result {key!r} is not stored, since it is no number."
    if output.has_gone_back:
        yield f"The steps of {name} go back, so its history has only the last pass over each."
    if output.losses_without_step > 2 and not output.series:
        yield (
            f"{name} prints its losses with no step, so it has no training curves. Print one, or "
            "name a count that it does print, as in `read: {step: epoch}`."
        )
    if request.is_command and "loss" not in json.loads(request.parcel)["read"]:
        for held_out in [key for key in HELD_OUT if key in output.last][:1]:
            yield (
                f"The result of {name} is the last `loss` that it prints. To use {held_out}, add "
                f"`read: {{loss: {held_out}, train_loss: loss}}`."
            )


def _no_loss(request: Request, output: Output) -> str:
    if not request.is_command:
        return f"{request.code.name} returned None as its loss. {HOW_TO_RETURN}"
    if "loss" in output.series:
        return (
            "It printed no loss this time, and its earlier run did not finish. Have it print the "
            f"loss when it resumes, or delete its folder in {Path(request.folder).parent}."
        )
    spelled = json.loads(request.parcel)["read"]
    names = [spelled.get(name, name.removeprefix("printed_")) for name in output.last]
    if not (losses := sorted((name for name in names if "loss" in name), key=HELD_OUT.count)):
        return "It printed no loss. Have it print a line such as `loss 0.31`, or add `read`."
    return (
        f"It printed no {spelled.get('loss', 'loss')}, but {', '.join(losses[-_NAMED_METRICS:])}. "
        f"Name the one that is the result, as in `read: {{loss: {losses[-1]}}}`."
    )


def _cause_of_death(status: int, printed: str) -> str:
    cause = f"Its process exited with status {status}."
    if status < 0:
        names = {number.value: number.name for number in signal.Signals}
        cause = f"Its process was ended by {names.get(-status, f'signal {-status}')}."
        cause += " The machine may have run out of memory." * (-status == signal.SIGKILL)
    return _with_last_lines(cause, printed)


def _with_last_lines(cause: str, printed: str) -> str:
    lines = [line[-_LONGEST_LINE:] for line in printed.splitlines() if line.strip()]
    return "\n".join([f"{cause} It last printed:", *lines[-_LAST_LINES:]]) if lines else cause
