"""Helpers that put methods' names and lists into sentences, and turn sentences into HTML."""

import re

from markupsafe import Markup, escape

from explorer.reports.sections import MARK, Landscape, Section

# A long list names this many items, and counts the rest.
NAMED = 4
# In a sentence, these characters enclose a formula, and an exponent within it.
FORMULA, RAISED = "\x1e", "\x1d"
_CODE = (
    r"`(explorer \w+|refine: true|seeds: \{.*?\}|verdicts|target_loss"
    r"|hidden|parameters|layers|convolution|feed_forward)`"
)


def name(landscape: Landscape) -> str:
    return marked(landscape.method)


def marked(method: str) -> str:
    return MARK + method.replace(MARK, " ") + MARK


def names(landscapes: list[Landscape]) -> str:
    return listed([name(landscape) for landscape in landscapes])


def axis_values(section: Section, values: list[float | None]) -> str:
    """Return "memory 2, 8 and 32"."""
    return f"{section.axis} {listed([section.setting(value) for value in values])}"


def at_text(at: float | None, section: Section) -> str:
    return "" if at is None and section.is_flat else f" at {axis_values(section, [at])}"


def listed(texts: list[str]) -> str:
    if len(texts) > NAMED + 1:
        texts = [*texts[:NAMED], f"{len(texts) - NAMED:,} more"]
    separator = "; " if any("," in text for text in texts) else ", "
    return " and ".join(filter(None, [separator.join(texts[:-1]), texts[-1]]))


def as_html(sentence: str) -> Markup:
    return Markup().join(
        _method(part) if index % 2 else _words(part)
        for index, part in enumerate(sentence.split(MARK))
    )


def _method(text: str) -> Markup:
    """A short name is kept on one line."""
    return Markup('<span class="method{}">{}</span>').format(" whole" * (len(text) < 26), text)


def _words(text: str) -> Markup:
    html = re.sub(_CODE, r"<code>\1</code>", str(escape(text)))
    html = re.sub(f"{FORMULA}(.*?){FORMULA}", r'<span class="formula">\1</span>', html)
    html = re.sub(f"{RAISED}(.*?){RAISED}", r"<sup>\1</sup>", html)
    # A browser would break the line inside 1e-3.
    return Markup(re.sub(r"[\d.]+e-\d+", r'<span class="whole">\g<0></span>', html))
