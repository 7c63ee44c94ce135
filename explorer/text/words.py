"""Formatting counts, durations and names."""

import re
from functools import cache
from unicodedata import normalize

INVISIBLE = "[\x00\u00ad\u200b\u2060\ufeff]"


@cache
def normalized(name: str) -> str:
    """A name without the differences of case and spacing that saving a file may introduce."""
    return " ".join(re.sub(INVISIBLE, "", normalize("NFKC", name)).casefold().split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(max(round(seconds), 1), "second")


def joined(texts: list[str], most: int | None = None) -> str:
    """Return "a, b and c", or after the `most` first, "a, b and 7 more"."""
    if most is not None and len(texts) > most:
        texts = [*texts[:most], f"{len(texts) - most:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def printable(text: str) -> str:
    """Escape control characters, so that a label cannot break a row or control the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(texts: list[str], most: int = 3, separator: str = "; ") -> str:
    """Return the first few, as in "a; b; c; …"."""
    return separator.join([*texts[:most], *["…"] * (len(texts) > most)])
