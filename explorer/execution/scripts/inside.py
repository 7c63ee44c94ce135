"""What a user's code may call while it trains."""

import json
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

# It starts a line that is meant for Explorer, and not for the trial's log.
MARK = b"\x1e"
FOLDER_VARIABLE = "EXPLORER_TRIAL_FOLDER"

# Where `send` writes. A function's process has a copy of its own, which no redirection moves.
descriptor = 1


def log(step: int, **metrics: Any) -> None:
    """Record a row of the trial's history. Outside a sweep, print it.

    Args:
        metrics: numbers, or tensors of one number. `loss`, `train_loss`, `accuracy` and
            `grad_norm` are columns of `history`, and any other becomes `metric_NAME`.
    """
    row = {"step": int(step)}
    for name, value in metrics.items():
        if (number := as_number(value)) is not None:
            row[name] = number  # type: ignore[assignment]
        elif value is not None:
            raise TypeError(f"explorer.log takes numbers, and {name} is a {type(value).__name__}.")
    if FOLDER_VARIABLE in os.environ:
        send({"row": row})
    else:
        print(json.dumps(row))


def trial_folder() -> Path:
    """Return the trial's own folder, which is the same when the trial runs again.

    Keep checkpoints there, and resume from them. Outside a sweep it is a new temporary folder.
    """
    return Path(os.environ.get(FOLDER_VARIABLE) or _spare_folder())


def send(message: dict[str, Any]) -> None:
    os.write(descriptor, MARK + json.dumps(message).encode() + b"\n")


def as_number(value: Any) -> float | None:
    try:
        plain = value.item() if hasattr(value, "item") else value
        return None if isinstance(plain, bool | str | bytes) else float(plain)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


@cache
def _spare_folder() -> str:
    return tempfile.mkdtemp(prefix="explorer-trial-")
