"""Which settings are sizes. A larger model or budget is no rival of a smaller one, but an axis."""

import re
from typing import Any, NamedTuple

import polars as pl

from explorer.analysis.trials.settings import COSMETIC

# Two sizes match if the larger is at most this many times the smaller.
SIZE_TOLERANCE = 1.25
# The prefix of a column that gives matching sizes one value.
ABOUT = "about_"
# A unit may follow a size's name, as in `tokens_B` or `params (M)`.
_SIZE = re.compile(
    r"(architecture_|config_|by_|(?!.*(optim|sched|eval)).*[./])?"
    r"((n|num|max|total|active|non|train(ing)?|model|hidden|embed(ding)?|seq(uence)?|context"
    r"|data(set)?|block)[_ -]?)*"
    r"(n|d|params?|parameters|tokens|width|hidden|units|dim|embd|d_?model|depth|layers?|len(gth)?"
    r"|context|steps|iters|iterations|epochs?|flops|compute|size)"
    r"([_ (]+(k|m|b|t|count|millions?|billions?)\)?)?"
)
_SPELLED = r"(?i)^\d+(\.\d+)? ?[kmbt]$"
# These never tell two methods apart. A warm-up often follows the steps.
_IGNORED = frozenset({"curve_id", "landscape_id", "memory", "training_warmup", *COSMETIC})
_OWN = "task_", "architecture_", "optimizer_", "training_", "import_"
# How many of a task's methods were run at a size, and at any.
_SHARING, _EVERYONE = (pl.col("method").n_unique().over(by) for by in (["task", "size"], "task"))


class Sizes(NamedTuple):
    # The sizes that some method was run at several values of.
    swept: list[str]
    # A column for each of those that rivals must share, with a row for each curve.
    places: pl.DataFrame
    # Those of which every method of a task has a value in common.
    common: list[str]
    # Each column that only follows a size, as the heads follow the width, with that size.
    followers: dict[str, str]


def is_size(name: str) -> bool:
    return bool(_SIZE.fullmatch(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower().strip()))


def find_sizes(keys: pl.DataFrame) -> Sizes:
    """`keys` has each curve's options, and any other column that tells methods apart.

    Rivals must share a size unless that would leave some method with none, as when widths were
    matched by hand.
    """
    varied = [column for column in keys if column.name not in _IGNORED and column.n_unique() > 1]
    sizes = [column.name for column in varied if is_size(column.name) or _is_spelled(column)]
    if not sizes:
        return Sizes([], pl.DataFrame(), [], {})
    followers = {
        column.name: size
        for column in varied
        for size in reversed(sizes)
        if column.name not in sizes and _follows(column, keys[size])
    }
    others = [name for name in keys.columns if name not in (*_IGNORED, *sizes, *followers)]
    task = [name for name in others if name == "task" or name.startswith("task_")]
    groups = keys.select(method=pl.struct(others).hash(), task=pl.struct(task).hash())
    swept, places, common = [], [], []
    for name in sizes:
        rows = groups.with_columns(size=keys[name])
        if rows.select(pl.col("size").n_unique().over("method").max()).item() == 1:
            continue
        swept.append(name)
        if _all_have_rivals(rows):
            places.append(keys[name])
            common += [name] * rows.select((_SHARING == _EVERYONE).any().over("task").all()).item()
        elif keys[name].dtype.is_numeric() and _all_have_rivals(rows := _matched(rows)):
            places.append(rows["size"].alias(ABOUT + name))
    return Sizes(swept, pl.DataFrame(places), common, followers)


def _all_have_rivals(rows: pl.DataFrame) -> bool:
    rows = rows.with_columns(is_met=(_SHARING > 1) | (_EVERYONE == 1))
    return rows.group_by("method").agg(pl.col("is_met").any())["is_met"].all()


def _is_spelled(column: pl.Series) -> bool:
    """Whether a user's column holds sizes such as 124M."""
    is_text = column.dtype == pl.String and not column.name.startswith(_OWN)
    return is_text and column.str.contains(_SPELLED).all()


def _follows(column: pl.Series, size: pl.Series) -> bool:
    """Whether a user's column is a function of the size that is monotone or one to one."""
    if column.name.startswith(_OWN) or not (column.dtype.is_numeric() and size.dtype.is_numeric()):
        return False
    pairs = pl.DataFrame({"size": size, "value": column}).drop_nulls("size").unique().sort("size")
    values = pairs["value"]
    is_function = pairs.height == pairs["size"].n_unique() > 2 and not values.has_nulls()
    return is_function and (values.is_sorted() or values.n_unique() == pairs.height)


def _matched(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace each size by the smallest that it matches. One method's sizes stay apart."""
    smallest: dict[Any, Any] = {}
    first, taken = 0, set[int]()
    for size, methods in rows.drop_nulls().group_by("size").agg("method").sort("size").iter_rows():
        if size > SIZE_TOLERANCE * first or not taken.isdisjoint(methods):
            first, taken = size, set()
        smallest[size] = first
        taken.update(methods)
    return rows.with_columns(pl.col("size").replace(smallest))
