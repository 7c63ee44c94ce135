"""What every source is read into: a table of text, and where each row came from."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from unicodedata import normalize

import polars as pl

from explorer.errors import InputError, suggest

_LISTED = 200
# What tools write for a value that is not there. NaN is a value: the run diverged.
_BLANKS = ("", "na", "n/a", "#n/a", "<na>", "null", "-", "–", "—")


@dataclass
class Table:
    origin: str
    # Columns by position, since a user's names may repeat, or mean something to polars.
    names: list[str]
    cells: pl.DataFrame
    # For messages, such as "line" and each row's number.
    unit: str
    places: pl.Series
    # Rows that the reader left out, by cause.
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    # What the source itself knows: its objectives' columns, each with whether it is maximised.
    objectives: dict[str, bool] = field(default_factory=dict)
    title: str | None = None

    def find(self, name: str) -> list[int]:
        exact = [i for i, own in enumerate(self.names) if own == name]
        return exact or [i for i, own in enumerate(self.names) if loosely(own) == loosely(name)]

    def index(self, name: str, flag: str) -> int:
        if not (found := self.find(name)):
            raise InputError(
                f"{flag}: {self.origin} has no column {name!r}. {listed(name, self.names)}"
            )
        if len(found) > 1:
            raise InputError(
                f"{flag}: {self.origin} has {len(found)} columns called {name!r}. Keep just one."
            )
        return found[0]

    def spelled(self, name: str, flag: str) -> str:
        """The column's name as the source has it."""
        return self.names[self.index(name, flag)]

    def text(self, index: int) -> pl.Series:
        """A column without stray spaces, and with null for a blank."""
        value = pl.nth(index).str.strip_chars()
        is_blank = value.str.to_lowercase().is_in(_BLANKS)
        return self.cells.select(pl.when(~is_blank).then(value)).to_series()

    def at(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.places[row]}"


def loosely(name: str) -> str:
    return " ".join(normalize("NFKC", name).casefold().split())


def listed(name: str, names: Sequence[str]) -> str:
    endings = [
        own for own in names if loosely(own).endswith((f".{loosely(name)}", f"/{loosely(name)}"))
    ]
    if len(endings) == 1:
        return f"Did you mean {endings[0]!r}? {suggest('', names[:_LISTED])}"
    return suggest(name, names[:_LISTED])


def text_frame(columns: Iterable[Sequence[str | None] | pl.Series]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(str(i), values, pl.String) for i, values in enumerate(columns)])
