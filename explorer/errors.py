"""Explorer's exceptions. Each message that reaches a user names the cause and the fix."""

import difflib
from collections.abc import Iterable

# The words by which the error of a trial that was not causal is known.
SAW_AHEAD = "looks into the future"


class ExplorerError(Exception):
    """Work could not be finished. The command line exits with status 1."""


class InputError(ExplorerError, ValueError):
    """The input was refused, and nothing was run or written. Exit status 2."""


class PathFailed(RuntimeError):
    """A GPU's kernels or graph have a fault. `path` is the one to take instead, if it is known."""

    def __init__(self, fault: str, path: str | None = None) -> None:
        super().__init__(fault)
        self.path = path


class DeviceLost(PathFailed):
    """After some CUDA errors every later call in the process fails, so the process must end."""


class NotPackable(Exception):
    """A user's code might train differently in this pack than alone, so the pack must be split."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid name, and lists them all."""
    names = list(valid)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}Choose from: {', '.join(names)}."
