"""An error in a user's code, shown with the user's own lines and none of Explorer's."""

import re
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
        raise InputError(f"{what}:\n{user_traceback(error)}{hint_on(error)}") from error


def user_traceback(error: BaseException) -> str:
    frames = _own_frames(error) or _frames(error)[-1:]
    lines = ["Traceback (most recent call last):\n", *traceback.format_list(frames)]
    lines = [] if isinstance(error, SyntaxError) or not frames else lines
    return "".join([*lines, *traceback.format_exception_only(error)]).rstrip()


def hint_on(error: BaseException) -> str:
    """The cause and the fix, for the errors whose own words give neither."""
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if any("/triton/" in file for file in files) or getattr(error, "name", None) == "triton":
        return (
            "\nThat is a Triton kernel, which needs a GPU. Explorer sizes and checks a layer on "
            "the CPU, even where it will train on a GPU, so write it on `explorer.ops`, or give it "
            "a plain torch path for inputs that are not `is_cuda`. See docs/own-layers.md."
        )
    if re.search(r"'indices' to have .* but got \S*FloatTensor .* for embedding", str(error)):
        return (
            "\nSymbols reach a whole model as one-hot vectors. To get (batch, time) ids, give its "
            "class `takes_ids = True`."
        )
    if isinstance(error, RuntimeError) and re.search(r"(?i)\bdouble\b|float64", str(error)):
        return (
            "\nOne of its tensors is float64, and Explorer's inputs are float32. Convert them in "
            "`forward`, with `x.double()`, or leave the weights in float32."
        )
    return ""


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
