"""The verdicts of the sweeps that add seeds until a comparison is decided."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from explorer.analysis.methods.comparison import UNKNOWN
from explorer.analysis.stats.intervals import with_bounds
from explorer.analysis.stats.sequential import A_WIDER, B_WIDER, FIRST_VERDICT, Looks, verdict
from explorer.store import Manifest

_SCHEMA = {
    **dict.fromkeys(("curve_id_a", "curve_id_b", "verdict"), pl.String),
    "seeds": pl.Int64,
    **dict.fromkeys(("width_a", "width_b", "difference_lower", "difference_upper"), pl.Float64),
    "seeds_to_settle": pl.Int64,
    "obstacle": pl.String,
}


def verdicts(
    curves: pl.DataFrame, results: pl.DataFrame, manifests: Sequence[Manifest], shared: list[str]
) -> pl.DataFrame:
    """A row for each pair that a sweep compared. If several did, the latest of them counts.

    `curves` is `Selection.curves`, and `results` is `points.results`. The two curves of a pair
    agree in the `shared` columns.
    """
    rows, keys = {}, curves.select("curve_id", *shared, "method_label")
    for manifest in (manifest for manifest in manifests if manifest.more_seeds):
        looks = _looks(results, manifest)
        order = pl.DataFrame({"curve_id": manifest.curve_ids}).filter(
            pl.col("curve_id").is_in(looks)
        )
        own = order.join(curves, on="curve_id", maintain_order="left")
        chosen = set(manifest.versus_ids or looks)
        for contest in own.partition_by(list({*shared, manifest.source.get("against", "memory")})):
            ids = sorted(contest["curve_id"], key=lambda curve_id: curve_id not in chosen)
            for a, b in (pair for pair in itertools.combinations(ids, 2) if pair[0] in chosen):
                found = verdict(looks[a], looks[b])
                row = vars(found) if found else {}
                row = row if found and found.seeds >= FIRST_VERDICT else row | {"verdict": UNKNOWN}
                rows[frozenset((a, b))] = row | {"curve_id_a": a, "curve_id_b": b}
    a_keys = keys.rename({"curve_id": "curve_id_a", "method_label": "method_label_a"})
    b_keys = keys.select(curve_id_b="curve_id", method_label_b="method_label")
    bounds = pl.col("difference_lower", "difference_upper")
    return (
        pl.DataFrame(list(rows.values()), _SCHEMA)
        .join(a_keys, on="curve_id_a", maintain_order="left")
        .join(b_keys, on="curve_id_b", maintain_order="left")
        .select(
            *(*shared, "method_label_a", "method_label_b", "verdict", "width_a", "width_b"),
            (pl.col("width_a") - pl.col("width_b")).alias("difference"),
            pl.when(bounds.is_finite()).then(bounds),
            *("seeds", "seeds_to_settle", "obstacle", "curve_id_a", "curve_id_b"),
        )
    )


def _looks(results: pl.DataFrame, manifest: Manifest) -> dict[str, Looks]:
    """Take as many looks at each of a sweep's curves as its stored trials allow."""
    assert manifest.more_seeds
    sizes, found = manifest.more_seeds.sizes, {}
    for (key,), trials in results.filter(manifest.reported()).group_by("curve_id"):
        lrs, places = np.unique(trials["lr"].to_numpy(), return_inverse=True)
        values = np.full((3, len(lrs), sizes[-1]), np.nan)
        columns = trials.select("loss", "target_loss", tried=0.0).to_numpy()
        values[:, places, trials["seed"].to_numpy()] = columns.T
        looks = found[key] = Looks(lrs, sizes)
        while len(looks.done) < len(sizes) and looks.advance(values[0], values[1], values[2] == 0):
            pass
    return found


def from_both_sides(verdicts: pl.DataFrame) -> pl.DataFrame:
    """Each pair twice, the second time with a and b swapped. `unmatched` is left out."""
    sides = {"a": "b", "b": "a"}
    names = "curve_id", "method_label", "width"
    swapped = verdicts.with_columns(
        **{f"{name}_{side}": f"{name}_{other}" for name in names for side, other in sides.items()},
        verdict=pl.col("verdict").replace({A_WIDER: B_WIDER, B_WIDER: A_WIDER}),
        difference=0 - pl.col("difference"),
        difference_lower=0 - pl.col("difference_upper"),
        difference_upper=0 - pl.col("difference_lower"),
    )
    return pl.concat([verdicts, swapped]).drop("unmatched")


def with_verdicts(comparison: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Where seeds were added, put the sequential test in place of one that ignores the looks."""
    pair, columns = ["curve_id_a", "curve_id_b"], ["verdict", *with_bounds("difference")]
    both = from_both_sides(verdicts).select(*pair, pl.col(columns).name.prefix("basin_width_"))
    return comparison.update(both, on=pair, include_nulls=True) if both.height else comparison
