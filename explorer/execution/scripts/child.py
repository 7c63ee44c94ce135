"""The process in which a user's training function runs, one trial after another.

Whatever the function does to this process, the worker that started it can report and go on.
"""

import gc
import math
import os
import random
import reprlib
import signal
import sys
import threading
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from explorer.custom.code.loading import load_afresh
from explorer.custom.code.options import Code
from explorer.custom.code.tracebacks import user_line

KEYS = ("loss", "accuracy", "initial_loss", "baseline_loss", "target_loss")
_LONGEST_ERROR = 1000


class Outcome(NamedTuple):
    numbers: dict[str, float]
    seconds: float = 0.0
    error: str | None = None
    # The keys that the function returned, and that Explorer has no column for.
    ignored: tuple[str, ...] = ()


class _WrongResult(Exception):
    pass


def serve(requests: int, lifeline: int) -> None:
    """Both are file descriptors. When the worker dies, `lifeline` closes, and this process ends."""

    def follow_worker() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow_worker, daemon=True).start()
    sys.path.append(str(Path.cwd()))
    del sys.argv[1:]
    connection, imported = Connection(requests), set()
    while True:
        code, parcel, config = connection.recv()
        connection.send(_outcome(code, parcel, config, is_first=code.hash not in imported))
        imported.add(code.hash)
        gc.collect()


def _outcome(code: Code, parcel: bytes, config: dict[str, Any], is_first: bool) -> Outcome:
    try:
        if is_first:  # to import the libraries that are then seeded
            load_afresh(code, parcel)
        started = time.perf_counter()
        _seed_libraries(config["seed"])
        # A model or a generator at the top of the user's file must not carry over between trials.
        return _read(load_afresh(code, parcel)(config))._replace(
            seconds=time.perf_counter() - started
        )
    except _WrongResult as error:
        cause = f"{code.name} returned {error}"
    except SystemExit as error:
        cause = f"{code.name} called sys.exit({error.code!r}){user_line(error)}. Return the loss."
    except BaseException as error:
        cause = f"{type(error).__name__}: {str(error)[:_LONGEST_ERROR]}{user_line(error)}"
    return Outcome({}, error=cause)


def _seed_libraries(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _read(result: Any) -> Outcome:
    given = result if isinstance(result, Mapping) else {"loss": result}
    if "loss" not in given:
        raise _WrongResult(f"no `loss`, but {reprlib.repr(list(given))}. Add that key.")
    numbers = {
        key: _number(key, given[key]) for key in KEYS if given.get(key) is not None or key == "loss"
    }
    if math.isfinite(numbers["loss"]) and abs(numbers.get("accuracy", 0) - 0.5) > 0.5:
        raise _WrongResult("an accuracy outside 0 to 1. Return a share, not a percentage.")
    return Outcome(numbers, ignored=tuple(str(key) for key in given if key not in KEYS))


def _number(key: str, value: Any) -> float:
    try:
        plain = value.item() if hasattr(value, "item") else value
        if not isinstance(plain, bool | str | bytes):
            return float(plain)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    kind = "None" if value is None else f"a value of type {type(value).__name__}"
    raise _WrongResult(
        f"{kind} as its {key}. Return a number, or a dict such as {{'loss': 0.3, 'accuracy': 0.9}}."
    )
