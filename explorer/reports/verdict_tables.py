"""What `compare` opens with, on the page and in a terminal: a few sentences and one table."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.methods.comparison import NO_RESULT
from explorer.analysis.methods.standings import standings
from explorer.reports import formats
from explorer.reports.sections import Row, grouped
from explorer.text.words import counted, joined

MOST_ROWS = 500
_MOST_NAMED = 4
# Models below this many parameters are of the size that reports/README.md put to the test.
_SMALL = 100_000
# How far a verdict puts the method ahead.
_LEADS = {"better": 1, "equal": 0, "worse": -1}


class Cell(NamedTuple):
    text: str = formats.MISSING
    verdict: str = ""
    # The numbers behind a verdict.
    detail: str = ""
    # How many columns it covers.
    span: int = 1


@dataclass(frozen=True)
class Matrix:
    method: str
    sentences: list[str]
    # What the columns under one heading differ in, and each heading with those values.
    axis: str
    columns: dict[str, list[str]]
    # By title, and then by the label of the row: the method's own results, and each rival.
    blocks: dict[str, dict[str, list[Cell]]]
    notes: list[str]


def matrix_of_sweep(tables: Tables) -> Matrix | None:
    """That of the latest sweep with `versus`."""
    singled_out = next(
        (sweep.versus_ids for sweep in reversed(tables.manifests) if sweep.versus_ids), []
    )
    own = tables.verdicts.filter(pl.col("curve_id_a").is_in(singled_out)).head(MOST_ROWS)
    speedups = tables.speedups if tables.axis == "training_steps" else None
    return matrix_of(standings(own, tables.sensitivity, speedups))


def matrix_of(pairs: pl.DataFrame, is_provisional: bool = False) -> Matrix | None:
    """`pairs` has rows of `standings`. The method of the first is the one that is judged."""
    rows = pairs.rows(named=True)
    if all(row["loss_verdict"] == NO_RESULT for row in rows):
        return None
    axis, method = "steps" if pairs["steps"].n_unique() > 1 else "memory", rows[0]["method"]
    has_memories = axis != "memory" and pairs["memory"].drop_nulls().n_unique() > 1
    for row in rows:
        memory = f"at memory {formats.setting(row['memory'])}" * has_memories
        row["place"] = " ".join(
            filter(None, [row["task"], memory, row["on"] and f"with {row['on']}"])
        )
        row["heading"] = row["place"] + f", {row['method']}" * (row["method"] != method)
        row["at"] = formats.setting(row[axis])
    columns = grouped(
        (row for own in grouped(rows, lambda row: row["heading"]).values() for row in own),
        lambda row: (row["heading"], row["at"]),
    )

    def block(
        own: dict[str, Callable[[Row], str]], cell: Callable[[Row], Cell]
    ) -> dict[str, list[Cell]]:
        lines = {
            name: [Cell(show(first)) for first, *_ in columns.values()]
            for name, show in own.items()
        }
        for rival in dict.fromkeys(row["rival"] for row in rows):
            lines[f"against {rival}"] = [
                next((cell(row) for row in column if row["rival"] == rival), Cell())
                for column in columns.values()
            ]
        return lines

    loss = {
        "its loss": lambda row: formats.number(row["loss"]),
        "its lr": lambda row: formats.lr(row["lr"]),
    }
    blocks = {
        "Tuned loss": block(loss, _leaning if is_provisional else _loss),
        "Ease of tuning": block(
            {"its basin, in decades": lambda row: formats.fixed(row["width"])}, _width
        ),
    }
    headings = {
        heading: [at for _, at in own]
        for heading, own in grouped(columns, lambda key: key[0]).items()
    }
    notes = list(_notes(rows))
    notes += ["A question mark gives only the sign of an open difference."] * is_provisional
    if any(row.get("speedup") is not None for row in rows):
        # At the middle budget, a rival's budgets reach furthest to either side.
        middle = formats.setting(statistics.median_low({row["steps"] for row in rows}))
        shown = {(row["rival"], row["heading"]): row for row in rows if row["at"] == middle}
        blocks[f"Speed-up at {middle} steps"] = {
            f"against {rival}": [
                _speedup(shown.get((rival, name)), len(own)) for name, own in headings.items()
            ]
            for rival, _ in shown
        }
        notes.append(
            "A speed-up is how many times as many steps the rival needs for the same loss."
        )
        if any(row["is_extrapolated"] for row in shown.values()):
            notes.append(
                "† The rival's budgets do not span this loss, so its curve is extrapolated."
            )
    return Matrix(method, list(_sentences(rows, axis)), axis, headings, blocks, notes)


def _is_void(row: Row) -> bool:
    return row["learned"] is row["rival_learned"] is False and row["verdict"] != NO_RESULT


def _loss(row: Row) -> Cell:
    difference = formats.estimate(row, "loss_difference", lambda value: formats.number(value, 2))
    facts = [f"{row['rival']} has {formats.number(row['rival_loss'])}", f"difference {difference}"]
    if row["rival_accuracy"] is not None and row["accuracy"] is not None:
        facts.append(f"accuracy {row['accuracy']:.0%} against {row['rival_accuracy']:.0%}")
    for name, noun in ("parameters", "parameters"), ("state_size", "state"):
        if row[name] is not None and row[f"rival_{name}"] is not None:
            facts.append(f"{noun} {row[name]:,} against {row[f'rival_{name}']:,}")
    return Cell(row["loss_verdict"] + "*" * _is_void(row), row["loss_verdict"], "; ".join(facts))


def _leaning(row: Row) -> Cell:
    """A few seeds decide little, so an open verdict shows which way the estimate lies."""
    if row["loss_verdict"] != "open" or not row["loss_difference"] or _is_void(row):
        return _loss(row)
    return Cell("lower?" if row["loss_difference"] < 0 else "higher?")


def _width(row: Row) -> Cell:
    difference = formats.estimate(row, "difference", formats.fixed)
    seeds = row["seeds_to_settle"] and f"about {row['seeds_to_settle']:,} seeds would settle it"
    facts = f"{row['rival']} has {formats.fixed(row['rival_width'])}", f"difference {difference}"
    detail = "; ".join(filter(None, [*facts, seeds or row["obstacle"]]))
    return Cell(row["verdict"] + "*" * _is_void(row), row["verdict"], detail)


def _speedup(row: Row | None, span: int) -> Cell:
    def ratio(value: float | None) -> str:
        if value is not None and not 0.01 <= value <= 100:
            return ">100" if value > 1 else "<0.01"
        return formats.number(value, 2)

    if row is None:
        return Cell(span=span)
    return Cell(
        formats.estimate(row, "speedup", ratio) + "†" * bool(row["is_extrapolated"]), span=span
    )


def _notes(rows: list[Row]) -> Iterator[str]:
    yield "Equal means within 1% of the loss, or 0.3 decades of the basin."
    yield "Open means that the two were not told apart."
    if any(map(_is_void, rows)):
        yield "* Neither method reached the task's target."
    unmatched = grouped((row for row in rows if row["unmatched"]), lambda row: row["rival"])
    for rival, (first, *rest) in unmatched.items():
        others = len({row["task"] for row in rest} - {first["task"]})
        more = f" Nor on {counted(others, 'other task')}." * bool(others)
        yield f"Not matched with {rival} on {first['task']}: {first['unmatched']}.{more}"


def _sentences(rows: list[Row], axis: str) -> Iterator[str]:
    # The table sets a layer against its own hybrid too, but that is no rival.
    methods = {row["method"] for row in rows}
    rows = [row for row in rows if row["rival"] not in methods] or rows
    if not (judged := [row for row in rows if row["loss_verdict"] != NO_RESULT]):
        return
    (method, own), *others = grouped(judged, lambda row: row["method"]).items()
    yield f"In tuned loss, {method} is {_tally(own, 'loss_verdict', 'better', 'worse')}."
    places = grouped(
        (row for row in rows if row["method"] == method), lambda row: (row["place"], row["at"])
    )

    def where(holds: Callable[[list[Row], Counter[str]], bool]) -> str:
        found = (
            key
            for key, pairs in places.items()
            if holds(pairs, Counter(row["loss_verdict"] for row in pairs))
        )
        names = []
        for place, keys in grouped(found, lambda key: key[0]).items():
            is_everywhere = len(keys) == sum(key[0] == place for key in places)
            values = ", ".join(at for _, at in keys)
            names.append(place if is_everywhere else f"{place} ({axis} {values})")
        return joined(names, _MOST_NAMED) if names else ""

    if lost := where(lambda pairs, _: pairs[0]["loss"] in (None, math.inf, -math.inf)):
        yield f"That leaves out {lost}, where it has no result."
    if best := where(
        lambda pairs, count: (
            pairs[0]["learned"] is not False and count["better"] > 0 == count["worse"]
        )
    ):
        yield f"It beats some rivals, and none beats it, on {best}."
    if worst := where(lambda pairs, count: 2 * count["worse"] > len(pairs) - count[NO_RESULT]):
        yield f"Most rivals beat it on {worst}."
    if learned := [row for row in own if not _is_void(row)]:
        tally = _tally(learned, "verdict", "wider", "narrower")
        yield f"Its basin, the range of lrs that learn, is {tally}."
    if len({row["at"] for row in own if row[axis] is not None}) > 1:
        yield _change(own, axis)
    for other, pairs in others:
        yield f"In tuned loss, {other} is {_tally(pairs, 'loss_verdict', 'better', 'worse')}."
    if 0 < max(row["parameters"] or 0 for row in rows) < _SMALL:
        yield (
            "These verdicts hold at this size: in Explorer's own test, runs this small did not "
            "recover an order of four language models that holds from 47M parameters up."
        )


def _tally(rows: list[Row], column: str, ahead: str, behind: str) -> str:
    count = Counter(row[column] for row in rows)
    return (
        f"{ahead} in {count[ahead]} of {counted(len(rows), 'comparison')}, equal in "
        f"{count['equal']} and {behind} in {count[behind]}, with {count['open']} open"
    )


def _change(rows: list[Row], axis: str) -> str:
    """What differs between the ends of the axis. An open verdict at either end shows no change."""
    changes: dict[str, dict[str, None]] = {}
    for (place, rival), own in grouped(rows, lambda row: (row["place"], row["rival"])).items():
        first, last = (end(own, key=lambda row: row[axis] or 0) for end in (min, max))
        if first["learned"] != last["learned"]:
            verb = "stops learning" if first["learned"] else "starts to learn"
            changes.setdefault(verb, {})[place] = None
        before, after = (_LEADS.get(row["loss_verdict"]) for row in (first, last))
        if before is not None and after is not None and before * after < 0:
            verb = "overtakes" if after > 0 else "falls behind"
            changes.setdefault(verb, {})[f"{rival} on {place}"] = None
    parts = [f"it {verb} {joined(list(names), _MOST_NAMED)}" for verb, names in changes.items()]
    lead = "With longer memory" if axis == "memory" else "With more steps"
    return f"{lead}, {'; '.join(parts) or 'no verdict on loss is reversed'}."
