"""Every source is first read into a table of text, which knows where each row came from."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from explorer.errors import InputError, suggest
from explorer.imports.names import is_named
from explorer.text.words import INVISIBLE, normalized

MAX_BYTES = 1_000_000_000
_LISTED = 200
# What tools write for a missing value. NaN is not among these, because it means divergence.
_BLANKS = ("", "na", "n/a", "#n/a", "<na>", "null", "-", "–", "—")


@dataclass
class Table:
    origin: str
    # `cells` is indexed by position, because a user's names may repeat or be special to polars.
    names: list[str]
    cells: pl.DataFrame
    # Where each row came from, for error messages: a word such as "line", and a number or a name.
    unit: str
    row_ids: pl.Series
    # Rows that the reader left out, by cause.
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    # An Optuna study also gives its name, its objectives, and whether each is maximised.
    objectives: dict[str, bool] = field(default_factory=dict)
    title: str | None = None
    # The logged lrs that followed a schedule, and of which the table holds the peak.
    scheduled: set[str] = field(default_factory=set)

    @property
    def is_of_runs(self) -> bool:
        """Whether a tracker says that each row is a whole run. A file's rows may be a log."""
        return self.unit in ("run", "trial")

    def find(self, name: str) -> list[int]:
        exact = [i for i, own in enumerate(self.names) if own == name]
        alike = [i for i, own in enumerate(self.names) if normalized(own) == normalized(name)]
        return exact or alike or [i for i, own in enumerate(self.names) if is_named(own, name)]

    def index(self, name: str, flag: str) -> int:
        if not (found := self.find(name)):
            raise InputError(
                f"{flag}: {self.origin} has no column {name!r}. {column_hint(name, self.names)}"
            )
        if len(found) > 1:
            raise InputError(
                f"{flag}: {self.origin} has {len(found)} columns called {name!r}. Keep just one."
            )
        return found[0]

    def spelled(self, name: str, flag: str) -> str:
        """Return a column's name exactly as the source spells it."""
        return self.names[self.index(name, flag)]

    def text(self, index: int, is_setting: bool = False) -> pl.Series:
        """A column with plain, single spaces between its words, and with null for a blank.

        A tool has one way to write a missing value. So where a setting has several, such as NA
        and nothing, its words are values of their own.
        """
        value = pl.nth(index).str.replace_all(INVISIBLE, "").str.replace_all(r"\s+", " ")
        value = value.str.strip_chars()
        spelling = value.str.to_lowercase().fill_null("")
        is_blank = spelling.is_in(_BLANKS)
        if is_setting and self.cells.select(spelling.filter(is_blank).n_unique()).item() > 1:
            is_blank = spelling == ""
        return self.cells.select(pl.when(~is_blank).then(value)).to_series()

    def floats(self, name: str) -> pl.Series:
        """A column's plainly written numbers, with null for any other value."""
        return self.text(self.names.index(name)).cast(pl.Float64, strict=False)

    def at(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.row_ids[row]}"


def column_hint(name: str, names: Sequence[str]) -> str:
    """Suggest what the user meant by a column that does not exist."""
    endings = [
        own
        for own in names
        if normalized(own).endswith((f".{normalized(name)}", f"/{normalized(name)}"))
    ]
    if len(endings) == 1:
        return f"Did you mean {endings[0]!r}? {suggest('', names[:_LISTED])}"
    return suggest(name, names[:_LISTED])


def text_frame(columns: Iterable[Sequence[str | None] | pl.Series]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(str(i), values, pl.String) for i, values in enumerate(columns)])
