"""Tables for a paper, as LaTeX or Markdown. An estimate shares a cell with its interval."""

import itertools
import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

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
_SYMBOLS = {"|": r"{\textbar}", "−": "$-$", "†": r"$^\dagger$", "‡": r"$^\ddagger$"}
_PAGE_COLUMNS, _PAGE_ROWS = 3, 24
# The two lines over a column of results, such as its task and its memory.
Heading = tuple[str, str]


class Entry(NamedTuple):
    """A cell of a table of results."""

    value: str = _MISSING
    interval: str = ""
    is_bold: bool = False


def as_latex(frame: pl.DataFrame) -> str:
    """A `tabular` that needs no package."""

    def number(digits: str) -> str:
        written = re.sub(r"e(-?\d+)", r"{\\times}10^{\1}", digits)
        return (
            "$"
            + written.replace("∞", r"\infty").replace("≥ ", r"\geq ").replace("≤ ", r"\leq ")
            + "$"
        )

    aligned, (header, *body) = _cells(frame, _latex_text, number)
    return _tabular(aligned, [header], body)


def as_markdown(frame: pl.DataFrame) -> str:
    aligned, (header, *body) = _cells(frame, _markdown_text, lambda text: re.sub("^-", "−", text))
    return _pipe_table(aligned, header, body)


def results_as_latex(caption: str, columns: list[Heading], rows: dict[str, list[Entry]]) -> str:
    """Floats that need no package. Each has as many rows and columns as fit an article's page."""

    def cell(entry: Entry) -> str:
        value = _latex_text(entry.value)
        value = rf"\textbf{{{value}}}" if entry.is_bold else value
        return value + rf"\newline{{\scriptsize {_latex_text(entry.interval)}}}" * bool(
            entry.interval
        )

    floats: list[str] = []
    for left, top in itertools.product(
        range(0, len(columns), _PAGE_COLUMNS), range(0, len(rows), _PAGE_ROWS)
    ):
        shown = slice(left, left + _PAGE_COLUMNS)
        tasks, places = zip(*columns[shown], strict=True)
        spans = (
            rf"\multicolumn{{{count}}}{{p{{{0.22 * count:.2f}\linewidth}}}}{{{_latex_name(task)}}}"
            for task, own in itertools.groupby(tasks)
            for count in [len(list(own))]
        )
        header = [["method", *spans], ["", *map(_latex_text, places)]]
        body = [
            [_latex_name(name), *map(cell, entries[shown])]
            for name, entries in list(rows.items())[top : top + _PAGE_ROWS]
        ]
        aligned = r"p{0.27\linewidth}" + r"p{0.22\linewidth}" * len(columns[shown])
        floats.append(
            "\\begin{table}[htbp]\n\\centering\\footnotesize\\setlength{\\tabcolsep}{3pt}\n"
            f"\\caption{{{'Results, continued.' if floats else _latex_text(caption)}}}\n"
            + _tabular(aligned, [line for line in header if any(line)], body)
            + "\\end{table}\n"
        )
    return "\n".join(floats)


def results_as_markdown(caption: str, columns: list[Heading], rows: dict[str, list[Entry]]) -> str:
    def cell(entry: Entry) -> str:
        value = f"**{entry.value}**" if entry.is_bold else entry.value
        return value + f" ({entry.interval})" * bool(entry.interval)

    header = [_markdown_text(", ".join(filter(None, heading))) for heading in columns]
    body = [[_markdown_text(name), *map(cell, entries)] for name, entries in rows.items()]
    table = _pipe_table("l" + "r" * len(columns), ["method", *header], body)
    return f"{table}\n{_markdown_text(caption)}\n"


def _tabular(aligned: str, header: list[list[str]], body: list[list[str]]) -> str:
    head, rest = ([" & ".join(row) + r" \\" for row in rows] for rows in (header, body))
    start = rf"\begin{{tabular}}{{{aligned}}}"
    return "\n".join([start, r"\hline", *head, r"\hline", *rest, r"\hline", r"\end{tabular}", ""])


def _pipe_table(aligned: str, header: list[str], body: list[list[str]]) -> str:
    rule = ["--:" if side == "r" else "---" for side in aligned]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))


def _latex_name(words: str) -> str:
    """A name in a narrow column. It may break after `_`, `/` or `=`, and inside a long word."""
    pieces = re.findall(r"(?!$).*?(?:[_/=]|[^\s_/=]{16}|$)", words, re.DOTALL)
    # \raggedright would also redefine the \\ that ends a row.
    return r"\rightskip=0pt plus 1fil\relax " + r"\allowbreak{}".join(map(_latex_text, pieces))


def _latex_text(words: str) -> str:
    escaped = "".join(map(_latex_character, printable(words)))
    # Two hyphens would become a dash, and a bracket or a star would join the row before.
    return re.sub(r"^(?=[\[*])|(?<=-)(?=-)|(?<=[!?])(?=`)", "{}", escaped)


@cache
def _latex_character(letter: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    written = unicode_to_latex(
        letter, replacement_latex_protection="braces-all", unknown_char_warning=False
    )
    commands = re.findall(r"\\([a-zA-Z]+)", written)
    is_known = written.isascii() and all(map(_PLAIN_LATEX.fullmatch, commands))
    return _SYMBOLS.get(letter) or (written if is_known else f"U+{ord(letter):04X}")


def _markdown_text(words: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(words))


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
    return aligned, [[text(name.replace("_", " ")) for name in names], *rows]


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
    return _MISSING if value is None else str(value)
