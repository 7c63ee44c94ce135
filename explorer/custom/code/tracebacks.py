"""An error in a user's code, shown with the user's own lines and none of Explorer's."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from explorer.custom.code.sources import is_installed
from explorer.errors import InputError

_PACKAGE = str(Path(__file__).parents[2])


@contextmanager
def showing_user_errors(what: str) -> Iterator[None]:
    """Turn an exception in the block into an `InputError` that shows the user's own frames."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = _own_frames(error) or _frames(error)[-1:]
        lines = ["Traceback (most recent call last):\n", *traceback.format_list(frames)]
        lines = [] if isinstance(error, SyntaxError) or not frames else lines
        shown = "".join([*lines, *traceback.format_exception_only(error)]).rstrip()
        raise InputError(f"{what}:\n{shown}") from error


def user_line(error: BaseException) -> str:
    """Where in a user's file this was raised, as ` (model.py:12)`; empty if in none."""
    frames = _own_frames(error)
    return f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((f"{_PACKAGE}/", "<frozen"))
        and Path(frame.filename).name not in ("contextlib.py", "__init__.py", "ast.py")
    ]


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [
        frame
        for frame in frames
        if "<frozen" not in frame.filename and not is_installed(frame.filename)
    ]
