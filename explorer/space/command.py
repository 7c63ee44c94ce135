"""The keys `command` and `read`: a line that starts a training, and the names in its output."""

import json
import re
import shlex
from collections.abc import Collection, Mapping
from itertools import pairwise
from pathlib import PurePath
from typing import Any

from explorer.custom.code.options import Code
from explorer.custom.code.script import PLACEHOLDER, SUPPLIED
from explorer.errors import suggest
from explorer.space.document import Document, Place
from explorer.space.trial import digest
from explorer.text.metrics import metric_name

_EXAMPLE = '`command: "python train.py --lr {lr} --seed {seed}"`'
_OPERATOR = re.compile(r"\|\|?|&&?|;|<|[12&]?>.*")
_SECRET = re.compile(
    r"(?i)([\w-]*(?:api.?key|access.?key|token|secret|password))[= ]\w[\w-]{8,}(?: |$)"
)
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}


def read_names(document: Document, value: Any) -> dict[str, str]:
    """Return, for each metric that `read` names, the name that the script prints for it."""
    if not isinstance(value, Mapping | None):
        raise document.error(("read",), 'Write `metric: name` pairs, as in {loss: "val loss"}.')
    for key, printed in (value or {}).items():
        if not (isinstance(printed, str) and metric_name(printed) and metric_name(str(key))):
            raise document.error(
                ("read", str(key)), 'Give the words that stand before the number, as "val loss".'
            )
    return {metric_name(str(key)): metric_name(printed) for key, printed in (value or {}).items()}


def read_command(
    document: Document, line: Any, place: Place, known: Collection[str], names: Mapping[str, str]
) -> tuple[Code, bytes]:
    """`known` has the user's own placeholders, and `names` is from `read_names`."""
    if not isinstance(line, str):
        raise document.error(place, f"Write the line in quotes, as in {_EXAMPLE}.")
    try:
        words = shlex.split(line.replace("\\\n", " "))
    except ValueError as error:
        raise document.error(place, f"{error}. Quote its words as a shell would.") from None
    if not words:
        raise document.error(place, f"It is empty. Write a line, as in {_EXAMPLE}.")
    for word in filter(_OPERATOR.fullmatch, shlex.split(line, posix=False)):
        raise document.error(
            place,
            f"No shell runs this line, so `{word}` would reach the program as an argument. Put "
            "such steps in a script, and name that.",
        )
    if secret := _SECRET.search(" ".join(words)):
        raise document.error(
            place,
            f"The line goes into the store and into reports, and its {secret[1]} looks like a "
            "secret. Export that in your shell, or have the script read it from a file.",
        )
    valid = [*SUPPLIED, "folder", *known]
    for name in sorted(placeholders(words) - set(valid)):
        raise document.error(
            place,
            f"Nothing sets {{{name}}}. Add it to `config`, or write {{{{{name}}}}} for the braces "
            f"themselves. {suggest(name, valid)}",
        )
    shell = next((at for at, word in enumerate(words) if PurePath(word).name in _SHELLS), None)
    for flag, text in zip(words[shell:], words[(shell or 0) + 1 :], strict=False):
        if shell is not None and re.fullmatch(r"-[a-z]*c", flag) and placeholders([text]):
            raise document.error(
                place,
                "A shell would run the values in this text as code. Pass them after it, as in "
                """`sh -c 'train --lr "$1"' sh {lr}`.""",
            )
        if flag != words[shell or 0] and not flag.startswith("-"):
            break  # the rest are the arguments of a script
    sent = {"words": words, "read": names}
    code = Code(line, _name(words), digest(sent)[:12], str(document.folder.resolve()))
    return code, json.dumps(sent).encode()


def placeholders(words: Collection[str]) -> set[str]:
    return {match[2] for word in words for match in PLACEHOLDER.finditer(word) if match[2]}


def _name(words: list[str]) -> str:
    """The script's own name, where an interpreter or a launcher stands before it."""
    plain = [word for word in words if "=" not in word and not placeholders([word])]
    scripts = (word for word in plain if PurePath(word).suffix in (".py", ".sh", ".R", ".jl"))
    modules = (word for flag, word in pairwise(plain) if flag == "-m")
    return PurePath(next(scripts, None) or next(modules, None) or [*plain, "command"][0]).name
