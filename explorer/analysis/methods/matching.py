"""Whether compared architectures are matched in size, depth, convolution and feed-forward width.

Two settings of one architecture never count as unmatched: their difference is what the user varied.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from explorer.analysis.trials.labels import axis_name
from explorer.analysis.trials.sizes import SIZE_TOLERANCE
from explorer.custom.code.options import LAYERS
from explorer.text.words import joined

# The options that match two architectures, and what each of them sets.
NOUNS = {
    "parameters": "size",
    "layers": "depth",
    "convolution": "convolution",
    "feed_forward": "feed-forward width",
}
BLOCKS = "layers", "convolution", "feed_forward"
# A caution lists this many values of an option, and this many architectures for each value.
_MOST_LISTED = 4


class Model(NamedTuple):
    """A curve's model. What is not known is None."""

    name: str
    # The hash of a user's class, which may have the name of another architecture.
    code: str | None
    parameters: int | None
    layers: float | None
    convolution: float | None
    feed_forward: float | None

    @classmethod
    def of(cls, curve: Mapping[str, Any]) -> "Model":
        """`curve` is a row of the table `sensitivity`."""
        name, code = curve["architecture"], curve.get("architecture_code_hash")
        if name == "hybrid" and (pattern := curve.get("architecture_pattern")):
            name = f"{name} {pattern}"
        # An import's column or a user's argument of the same name could mean anything.
        is_stacked = curve.get("architecture_revision") is not None and not is_whole_model(curve)
        blocks = [float(curve[f"architecture_{block}"]) if is_stacked else None for block in BLOCKS]
        if blocks[1] is not None:
            blocks[1] = max(blocks[1], curve.get("architecture_own_convolution") or 0)
        return cls(name, code, curve["parameters"], *blocks)


def differences(a: Model, b: Model) -> list[str]:
    """The options in which two architectures are known to differ."""
    if (a.name, a.code) == (b.name, b.code):
        return []
    return [option for option in NOUNS if _differ(option, getattr(a, option), getattr(b, option))]


def unmatched(curves: pl.DataFrame, pairs: Iterable[tuple[str, str | None]]) -> pl.Series:
    """The column `unmatched` for pairs of curve ids, such as "layers 1 vs 2; convolution 0 vs 4".

    Here and below, `curves` has rows of the table `sensitivity`.
    """

    @cache
    def text(a: Model, b: Model) -> str | None:
        parts = (
            f"{option} {_number(getattr(a, option))} vs {_number(getattr(b, option))}"
            for option in differences(a, b)
        )
        return "; ".join(parts) or None

    models = {row["curve_id"]: Model.of(row) for row in _rows(curves)}
    texts = [text(models[a], models[b]) if b else None for a, b in pairs]
    return pl.Series("unmatched", texts, pl.String)


def matching_cautions(curves: pl.DataFrame, axis: str) -> list[str]:
    """Say how the architectures on a task differ, and how to match them."""
    places = list(dict.fromkeys(["task_label", "memory", axis]))
    known = curves.drop_nulls(["best_loss", "parameters"]).sort(places)
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for row in _rows(known, *places):
        groups[tuple(row[name] for name in places)].append(row)
    models = {place: frozenset(map(Model.of, rows)) for place, rows in groups.items()}
    options = {model: _unmatched_options(model) for model in set(models.values())}
    # Sizes can change with the task and the memory, so the last place stands for those like it.
    examples = {options[model]: place for place, model in models.items()}
    found = []
    for differing, place in examples.items():
        if differing and not any(set(differing) < set(other) for other in examples):
            rows = groups[place]
            where = _where(rows[0], axis, known["task_label"].n_unique() > 1)
            parts = [f"{NOUNS[option]} ({_values(models[place], option)})" for option in differing]
            found.append(
                f"{f'{where}, the' if where and len(options) > 1 else 'The'} architectures differ "
                f"in {joined(parts)}, which may explain a difference in their results. "
                f"{_advice(differing, rows)}"
            )
    return found


def is_whole_model(curve: Mapping[str, Any]) -> bool:
    is_layer = curve.get("architecture_code_role") in LAYERS
    return bool(curve.get("architecture_code_hash")) and not is_layer


def _differ(option: str, a: float | None, b: float | None) -> bool:
    if a is None or b is None:
        return False
    return max(a, b) > SIZE_TOLERANCE * min(a, b) if option == "parameters" else a != b


def _unmatched_options(models: Iterable[Model]) -> tuple[str, ...]:
    """Two architectures that were each run in several settings are judged by their closest pair."""
    settings = defaultdict(list)
    for model in sorted(models, key=repr):
        settings[model.name, model.code].append(model)
    found = {
        option
        for first, second in itertools.combinations(settings.values(), 2)
        for option in min((differences(a, b) for a in first for b in second), key=len)
    }
    return tuple(option for option in NOUNS if option in found)


def _advice(options: Sequence[str], rows: list[dict[str, Any]]) -> str:
    own = any(map(is_whole_model, rows))
    asked = {row.get("architecture_parameters") for row in rows}
    sentences = []
    if "parameters" in options and len(asked) == 1 and None not in asked and not own:
        options = [option for option in options if option != "parameters"]
        sentences.append("No widths bring the sizes closer, so ask for more `parameters`.")
    if names := [
        "`parameters` (in place of `hidden`)" if option == "parameters" else f"`{option}`"
        for option in options
    ]:
        sentences.append(f"To match them, give each the same {joined(names)}.")
    if own and "parameters" in options:
        sentences.append("Set the size of your own model through its arguments.")
    return " ".join(sentences)


def _where(row: dict[str, Any], axis: str, with_task: bool) -> str:
    names = [name for name in dict.fromkeys([axis, "memory"]) if row[name] is not None]
    at = " and ".join(f"{axis_name([], name)} {row[name]:g}" for name in names)
    if with_task:
        return f"On {row['task_label']}{at and f' at {at}'}"
    return at and f"At {at}"


def _values(models: Iterable[Model], option: str) -> str:
    """Return "0 for gru and lstm; 4 for mamba", or only the extremes of many values."""
    names = defaultdict(set)
    for model in models:
        if (value := getattr(model, option)) is not None:
            names[value].add(model.name)
    unit = " parameters" * (option == "parameters")
    texts = [
        f"{_number(value)}{unit * (index == 0)} for {_named(sorted(names[value]))}"
        for index, value in enumerate(sorted(names))
    ]
    return "; ".join(texts) if len(texts) <= _MOST_LISTED else f"from {texts[0]} to {texts[-1]}"


def _number(value: float) -> str:
    return f"{value:,.12g}"


def _named(names: list[str]) -> str:
    if len(names) > _MOST_LISTED:
        names[_MOST_LISTED - 1 :] = [f"{len(names) - _MOST_LISTED + 1:,} more"]
    return joined(names)


def _rows(curves: pl.DataFrame, *more: str) -> list[dict[str, Any]]:
    """Only the columns that are read here, since a store can have very many curves."""
    options = (
        f"architecture_{option}"
        for option in (*NOUNS, "revision", "code_hash", "code_role", "own_convolution", "pattern")
    )
    names = {"curve_id", "architecture", "parameters", *options, *more}
    return curves.select(name for name in curves.columns if name in names).rows(named=True)
