"""What a check found."""

from typing import NamedTuple


class Finding(NamedTuple):
    """A finding is a fault if, and only if, it has a fix."""

    subject: str
    text: str
    fix: str | None = None


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
