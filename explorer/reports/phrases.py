"""Methods' names and lists inside sentences, and those sentences as HTML."""

import re

from markupsafe import Markup, escape

from explorer.reports import formats
from explorer.reports.sections import Landscape

NAMED = 4
# Stands on each side of a method's name, which the page sets off from the words around it.
_MARK = "\x1f"


def name(landscape: Landscape) -> str:
    return _MARK + landscape.method.replace(_MARK, " ") + _MARK


def names(landscapes: list[Landscape]) -> str:
    return listed([name(it) for it in landscapes])


def places(axis: str, values: list[float | None]) -> str:
    """Return "memory 2, 8 and 32"."""
    return f"{axis} {listed([formats.setting(value) for value in values])}"


def listed(texts: list[str]) -> str:
    if len(texts) > NAMED + 1:
        texts = [*texts[:NAMED], f"{len(texts) - NAMED:,} more"]
    separator = "; " if any("," in text for text in texts) else ", "
    return " and ".join(filter(None, [separator.join(texts[:-1]), texts[-1]]))


def parts(sentence: str) -> list[str]:
    """Words and methods' names, in turn."""
    return sentence.split(_MARK)


def as_html(sentence: str) -> Markup:
    return Markup().join(
        Markup('<span class="method">{}</span>').format(part) if index % 2 else _words(part)
        for index, part in enumerate(parts(sentence))
    )


def _words(text: str) -> Markup:
    html = re.sub(r"`(explorer \w+|refine: true)`", r"<code>\1</code>", str(escape(text)))
    # A browser would break the line inside 1e-3.
    return Markup(re.sub(r"[\d.]+e-\d+", r'<span class="whole">\g<0></span>', html))
