"""A trial's result, from what it printed and how it ended."""

import math
import signal
from collections.abc import Mapping
from typing import NamedTuple

from explorer.execution.scripts.output import Output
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
    if output.is_diverged and not returned:  # a script may well stop at that, with an error
        numbers["loss"], error = math.nan, None
    elif status is None and not output.ending:
        error = TIMED_OUT
    elif not error and (status if request.is_command else returned is None):
        error = _cause_of_death(status or 0, output.text)
    elif not error and "loss" not in numbers:
        error = _no_loss(request, numbers)
    if not 0 <= numbers.get("accuracy", 0) <= 1 and math.isfinite(numbers["accuracy"]):
        # It is on some other scale, so it is kept as any further metric is.
        numbers["printed_accuracy"] = numbers.pop("accuracy")
        series |= {"printed_accuracy": series.pop("accuracy")} if "accuracy" in series else {}
    notes = [
        f"Your function's result {key!r} is not stored, since it is no number."
        for key in output.ending.get("ignored", ())
    ]
    if request.is_command and '"loss":' not in request.parcel.decode() and not error:
        held_out = ("val_loss", "valid_loss", "validation_loss", "eval_loss", "test_loss")
        notes += [
            f"The result of {request.code.name} is the last `loss` that it prints. To use "
            f"{name}, add `read: {{loss: {name}, train_loss: loss}}`."
            for name in held_out
            if name in numbers
        ][:1]
    step = output.diverged_step if output.is_diverged else None
    return Outcome(numbers, series, step, seconds, error, output.text, reads, tuple(notes))


def _no_loss(request: Request, numbers: Mapping[str, float]) -> str:
    if not request.is_command:
        return f"{request.code.name} returned None as its loss. {HOW_TO_RETURN}"
    names = sorted(numbers, key=lambda name: "loss" not in name)[:_NAMED_METRICS]
    if not names:
        return "It printed no loss. Have it print a line such as `loss 0.31`."
    return (
        f"It printed no loss by the name that is expected, but {', '.join(names)}. Name the one "
        f"that is the result, as in `read: {{loss: {names[0]}}}`."
    )


def _cause_of_death(status: int, printed: str) -> str:
    cause = f"Its process exited with status {status}."
    if status < 0:
        names = {number.value: number.name for number in signal.Signals}
        cause = f"Its process was ended by {names.get(-status, f'signal {-status}')}."
        cause += " The machine may have run out of memory." * (-status == signal.SIGKILL)
    lines = [line[-_LONGEST_LINE:] for line in printed.splitlines() if line.strip()]
    return "\n".join([f"{cause} It last printed:", *lines[-_LAST_LINES:]]) if lines else cause
