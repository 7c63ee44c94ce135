"""The rows of the table `comparison` for which a sweep added seeds, under shorter names."""

from collections.abc import Sequence

import polars as pl

from explorer.analysis.methods.comparison import from_both_sides
from explorer.analysis.stats.intervals import with_bounds
from explorer.store import Manifest

_ENDS = ("verdict", "a", "b", *with_bounds("difference"), "seeds", "seeds_to_settle")
# Each column's name here, and in `comparison`.
_NAMES = {f"loss_{end}": f"best_loss_{end}" for end in _ENDS} | {
    f"width_{end}" if end in ("a", "b") else end: f"basin_width_{end}" for end in _ENDS
}


def verdicts(
    pairs: pl.DataFrame, curves: pl.DataFrame, manifests: Sequence[Manifest], shared: list[str]
) -> pl.DataFrame:
    """`a` is the method that the sweep singled out, or else the one that it declares first."""
    both, parts = from_both_sides(pairs), [pairs.clear()]
    for sweep in manifests:
        if not sweep.more_seeds:
            continue
        leading = sweep.versus_ids or sweep.curve_ids
        order = {
            key: index for index, key in enumerate(dict.fromkeys([*leading, *sweep.curve_ids]))
        }
        a, b = (
            pl.col(f"curve_id_{side}").replace_strict(order, default=None, return_dtype=pl.Int64)
            for side in "ab"
        )
        own = both.filter(a < b, a < len(leading)).sort(a, b)
        if within := sweep.more_seeds.within:
            labels = curves["curve_id"], curves[f"{within}_label"]
            first, second = (pl.col(f"curve_id_{side}").replace(*labels) for side in "ab")
            own = own.filter(first == second)
        parts.append(own)
    ids = "curve_id_a", "curve_id_b"
    pair = pl.struct(first=pl.min_horizontal(ids), second=pl.max_horizontal(ids))
    return (
        pl.concat(parts)
        .filter(pair.is_last_distinct())
        .select(
            *(*shared, "method_label_a", "method_label_b"),
            *(pl.col(source).alias(name) for name, source in _NAMES.items()),
            *("obstacle", *ids),
        )
    )
