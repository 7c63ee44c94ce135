"""The fresh process of one trial. Nothing here returns: it ends, or becomes the command."""

import importlib
import json
import math
import os
import random
import re
import reprlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from explorer.custom.code import reads, recording
from explorer.custom.code.loading import load
from explorer.custom.code.options import Code
from explorer.custom.code.script import filled_in
from explorer.custom.code.tracebacks import user_line, user_traceback
from explorer.execution.scripts import inside
from explorer.execution.scripts.output import RESULTS
from explorer.text.metrics import metric_name

HOW_TO_RETURN = "Return a number, or a dict such as {'loss': 0.3, 'accuracy': 0.9}."
_LONGEST_ERROR = 1000
_SEEDED = {
    "numpy": lambda numpy, seed: numpy.random.seed(seed % 2**32),
    "torch": lambda torch, seed: torch.manual_seed(seed),
}
# Torch imports its compiler when the first optimizer is made, which takes as long again.
SLOW_IMPORTS = (*_SEEDED, "torch._dynamo")


class Request(NamedTuple):
    code: Code
    parcel: bytes
    is_command: bool
    config: dict[str, Any]
    # The trial's own folder, and the seconds after which it is ended.
    folder: str
    limit: float


class _WrongResult(Exception):
    pass


def become_command(request: Request) -> NoReturn:
    values = request.config | {"folder": os.environ[inside.FOLDER_VARIABLE]}
    written = json.loads(request.parcel)["words"]
    words = [filled_in(word, values) for word in written]
    while words[1:] and re.match(r"[A-Za-z_]\w*=", written.pop(0)):
        name, _, value = words.pop(0).partition("=")
        os.environ[name] = value
    _pass_on_observer()
    # So that `python` is found where Explorer's environment has not been activated.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    recording.record_this_process().note_launch(words[0], words[1:], os.environ)
    try:
        os.execvp(words[0], words)
    except (OSError, ValueError) as error:
        cause = f"Cannot start {words[0]} in {Path.cwd()}: {error}"
        inside.send({"ending": {"error": cause}})
        os._exit(127)


def call_function(request: Request) -> NoReturn:
    code, ending, pid = request.code, dict[str, Any](), os.getpid()
    inside.descriptor = os.dup(1)
    _pass_on_observer()
    recording.record_this_process()
    set_up = _seed_libraries(request.config["seed"])
    try:
        ending = _read(load(code, {code.hash: request.parcel})(request.config))
    except _WrongResult as error:
        ending["error"] = f"{code.name} returned {error}"
    except SystemExit as error:
        cause = f"{code.name} called sys.exit({error.code!r}){user_line(error)}. Return the loss."
        ending["error"] = cause
    except BaseException as error:
        os.write(inside.descriptor, f"{user_traceback(error)}\n".encode(errors="replace"))
        ending["error"] = f"{type(error).__name__}: {str(error)[:_LONGEST_ERROR]}{user_line(error)}"
    if os.getpid() == pid:  # a child that the function forked may return too
        ending["imported"] = [name for name in SLOW_IMPORTS if name in sys.modules and not set_up]
        inside.send({"ending": ending})
    # As a script's end does, this waits for its threads, runs `atexit` and closes its files.
    sys.exit(0)


def _pass_on_observer() -> None:
    given = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [reads.HOOK, given]))


def _seed_libraries(seed: int) -> list[str]:
    """Seed each library now, or as soon as it is imported.

    Return a list that names any whose import came after a change to the environment's variables.
    Importing those beforehand would hide the change from them.
    """
    waiting, set_up, environment = dict(_SEEDED), [], dict(os.environ)

    def on_import(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import" and (name := arguments[0]) in waiting:
            set_up.extend([name] if os.environ != environment else [])
            seed_with, state = waiting.pop(name), random.getstate()
            seed_with(importlib.import_module(name), seed)
            random.setstate(state)

    random.seed(seed)
    for name in waiting.keys() & sys.modules.keys():
        waiting.pop(name)(sys.modules[name], seed)
    if waiting:
        sys.addaudithook(on_import)
    return set_up


def _read(result: Any) -> dict[str, Any]:
    if result is None:
        return {"numbers": {}}  # it may have logged its loss
    given = result if isinstance(result, Mapping) else {"loss": result}
    if "loss" not in given:
        raise _WrongResult(f"no `loss`, but {reprlib.repr(list(given))}. Add that key.")
    numbers, ignored = {}, []
    for key, value in given.items():
        if (number := inside.as_number(value)) is not None:
            name = metric_name(str(key))
            numbers[name if name == key or name not in given else f"{name}_"] = number
        elif key == "loss" or (key in RESULTS and value is not None):
            kind = "None" if value is None else f"a value of type {type(value).__name__}"
            raise _WrongResult(f"{kind} as its {key}. {HOW_TO_RETURN}")
        elif value is not None:
            ignored.append(str(key))
    if math.isfinite(numbers["loss"]) and abs(numbers.get("accuracy", 0) - 0.5) > 0.5:
        raise _WrongResult("an accuracy outside 0 to 1. Return a share, not a percentage.")
    return {"numbers": numbers, "ignored": ignored}
