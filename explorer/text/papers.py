"""Tables for a paper, as LaTeX or Markdown. An estimate shares a cell with its interval."""

import math
import re
from collections.abc import Callable
from typing import Any

import polars as pl

from explorer.text.numbers import column_format
from explorer.text.words import printable

_MISSING = "–"
# The columns that say when a measure is only a bound.
_OPEN = {
    "basin_width": ("basin_low_open", "basin_high_open"),
    "basin_low": ("basin_low_open",),
    "basin_high": ("basin_high_open",),
    "mean_basin_width": ("basin_open",),
    "horizon": ("horizon_open",),
}
# The commands that need no package and no other font encoding.
_PLAIN_LATEX = re.compile(
    r"ensuremath|text(backslash|ascii(tilde|circum)|e[nm]dash|quote(dbl)?(left|right))"
    r"|text(periodcentered|times|mu|degree)|[uvHcdbrilLoO]|ss|(?i:ae|oe|aa)"
    r"|[gln]eq|approx|infty|pm|times|cdot|rightarrow|ell|alpha|beta|(var)?epsilon|z?eta|iota|kappa"
    r"|[mn]u|rho|tau|varphi|chi|(?i:gamma|delta|theta|lambda|xi|pi|sigma|phi|psi|omega|upsilon)"
)
_SYMBOLS = {"|": r"{\textbar}"}


def as_latex(frame: pl.DataFrame) -> str:
    """A `tabular` that needs no package."""
    from pylatexenc.latexencode import unicode_to_latex

    def character(letter: str) -> str:
        written = unicode_to_latex(
            letter, replacement_latex_protection="braces-all", unknown_char_warning=False
        )
        commands = re.findall(r"\\([a-zA-Z]+)", written)
        is_known = written.isascii() and all(map(_PLAIN_LATEX.fullmatch, commands))
        return _SYMBOLS.get(letter) or (written if is_known else f"U+{ord(letter):04X}")

    def text(words: str) -> str:
        escaped = "".join(map(character, words))
        # Two hyphens would become a dash, and a bracket or a star would join the row before.
        return re.sub(r"^(?=[\[*])|(?<=-)(?=-)|(?<=[!?])(?=`)", "{}", escaped)

    def number(digits: str) -> str:
        written = re.sub(r"e(-?\d+)", r"{\\times}10^{\1}", digits)
        return (
            "$"
            + written.replace("∞", r"\infty").replace("≥ ", r"\geq ").replace("≤ ", r"\leq ")
            + "$"
        )

    aligned, (header, *body) = _cells(frame, text, number)
    lines = [" & ".join(row) + r" \\" for row in (header, *body)]
    start = rf"\begin{{tabular}}{{{aligned}}}"
    return "\n".join(
        [start, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}", ""]
    )


def as_markdown(frame: pl.DataFrame) -> str:
    def text(words: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", words)

    aligned, (header, *body) = _cells(frame, text, lambda text: re.sub("^-", "−", text))
    rule = ["--:" if side == "r" else "---" for side in aligned]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))


def _cells(
    frame: pl.DataFrame, text: Callable[[str], str], number: Callable[[str], str]
) -> tuple[str, list[list[str]]]:
    """Return l or r for each column, and the rows, of which the first is the header."""
    numeric = [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
    bounded = [
        column for column in numeric if {f"{column}_lower", f"{column}_upper"} <= set(numeric)
    ]
    merged = {f"{name}_{end}" for name in bounded for end in ("lower", "upper")}
    merged |= {flag for name in numeric for flag in _OPEN.get(name, ())}
    names = [name for name in frame.columns if name not in merged]

    def column(name: str) -> list[str]:
        if name not in numeric:
            return [text(_words(value)) for value in frame[name]]
        form = _format(frame[name], is_estimate=name in bounded)
        flags = [flag for flag in _OPEN.get(name, ()) if flag in frame.columns]
        cells = []
        for row in frame.iter_rows(named=True):
            if (value := row[name]) is None or math.isnan(value):
                cells.append(text(_MISSING))
                continue
            cell = number(
                ("≤ " if name == "basin_low" else "≥ ") * any(row[flag] for flag in flags)
                + form(value)
            )
            ends = [row[f"{name}_{end}"] for end in ("lower", "upper") if name in bounded]
            known = [number(form(end)) for end in ends if end is not None]
            if len(known) == 1:
                known = [f"{known[0]} or {'more' if ends[1] is None else 'less'}"]
            cells.append(cell + f" ({' to '.join(known)})" * bool(known))
        return cells

    rows = [list(row) for row in zip(*map(column, names), strict=True)]
    aligned = "".join("r" if name in numeric else "l" for name in names)
    return aligned, [[text(printable(name.replace("_", " "))) for name in names], *rows]


def _format(values: pl.Series, is_estimate: bool) -> Callable[[float], str]:
    known = [float(number) for number in values.drop_nulls() if math.isfinite(number)]
    is_whole = not is_estimate and all(
        number.is_integer() and abs(number) < 1e15 for number in known
    )
    form = "{:.0f}".format if is_whole else column_format(known)
    return lambda value: form(value) if math.isfinite(value) else "-∞" if value < 0 else "∞"


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    value = value.to_list() if isinstance(value, pl.Series) else value
    return _MISSING if value is None else printable(str(value))
