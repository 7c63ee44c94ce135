"""Gathering the points that each method's laws are fitted to."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from explorer.analysis.curves.measured import Curves
from explorer.analysis.curves.optima import optima
from explorer.analysis.landscapes.laws import EDGE, HIGH, LOW, LR, OPTIMUM, Laws
from explorer.analysis.trials.labels import axis_name, grows_harder

_MEASURES = "best_loss", "learned", "advised_lr", "target_loss", LOW, HIGH


def by_method(
    keys: pl.DataFrame, axes: list[str], found: Curves, tuned: pl.DataFrame, needs_all: bool
) -> Iterator[tuple[str, Laws]]:
    """Yield each `landscape_id` of the curves in `keys`, with its laws along these columns.

    `tuned` has the `tuned_optima`. Without `needs_all`, a method drops the axes that it lacks.
    """
    runs = found.runs.group_by("curve_id").agg(
        run_settings="setting", run_lrs="lr", run_losses="loss"
    )
    curves = (
        keys.select("curve_id", "landscape_id", place=pl.concat_list(pl.col(axes).cast(float)))
        .join(found.frame.select("curve_id", *_MEASURES), on="curve_id", maintain_order="left")
        .join(runs, on="curve_id", how="left", maintain_order="left")
    )
    of_curve = defaultdict(list)
    fitted = pl.concat([found.lr_optima, found.setting_optima, tuned])
    for key, *optimum in _with_ends(found.frame, fitted).iter_rows():
        of_curve[key].append(optimum)
    imported_as = memory_name(keys)
    names = [imported_as if axis == "memory" else axis for axis in axes]
    is_harder = np.array([grows_harder(axis, imported_as) for axis in axes])
    for (key,), own in curves.group_by("landscape_id", maintain_order=True):
        places = own["place"].list.to_array(len(axes)).to_numpy()
        (used,) = np.nonzero(needs_all | ~np.isnan(places).all(0))
        (kept,) = np.nonzero((places[:, used] > 0).all(1))  # zero has no logarithm
        rows, x = own[kept].rows(named=True), np.log10(places[kept][:, used])
        blank = np.full((len(rows), len(OPTIMUM)), np.nan)
        values = defaultdict(blank.copy, {LR: blank.copy()})
        for index, row in enumerate(rows):
            for quantity, *numbers in of_curve[row["curve_id"]]:
                values[quantity][index] = numbers
        has_target = bool(own["target_loss"].count())
        own_names = [names[axis] for axis in used]
        yield key, Laws(own_names, is_harder[used] & has_target, rows, x, dict(values))


def memory_name(curves: pl.DataFrame) -> str:
    """What an import calls the column in memory's place, or else "memory"."""
    names = curves.get_column("import_memory", default=pl.Series([None])).unique()
    return axis_name([{"import_memory": name} for name in names], "memory")


def tuned_optima(rounds: pl.DataFrame, winners: pl.DataFrame, of_width: list[str]) -> pl.DataFrame:
    """The optimum of each numeric setting of `tune`, from the rounds around the winner.

    `rounds` is the table `tuning`, and `winners` has each study's `curve_id`. The studies
    `of_width` looked for the widest basin, and the others for the lowest loss.
    """
    wide = set(of_width)
    rows = [
        (row["study_id"], name, row[name], cost)
        for row in rounds.drop_nulls("best_loss").iter_rows(named=True)
        for cost in [-row["basin_width"] if row["study_id"] in wide else row["best_loss"]]
        for name in row["tuned"].split(", ")
        if type(row.get(name)) in (int, float)
    ]
    schema = {"study_id": str, "quantity": str, "value": float, "loss": float}
    return optima(pl.DataFrame(rows, schema, orient="row").join(winners, on="study_id"))


def _with_ends(curves: pl.DataFrame, fitted_optima: pl.DataFrame) -> pl.DataFrame:
    """Add the edges and the basins' ends of `Curves.frame` to the rows from `optima.optima`."""
    has_best_lr = pl.col("curve_id").is_in(curves.drop_nulls("best_lr")["curve_id"].implode())
    parts = [fitted_optima.filter(has_best_lr).select("curve_id", "quantity", *OPTIMUM)]
    for name in EDGE, LOW, HIGH:
        value, side = pl.col(name), pl.lit(0)
        if name == EDGE:  # where nothing blew up, the edge lies above the lrs that were run
            value = value.fill_null(pl.when(has_best_lr).then("highest_lr"))
            side = pl.col(name).is_null()
        else:
            side = pl.col(f"{name}_open") * (1 if name == HIGH else -1)
        rows = curves.select(
            "curve_id",
            quantity=pl.lit(name),
            y=value.log10(),
            variance=f"{name}_grid",
            side=side.cast(pl.Int64),
        )
        parts.append(rows.drop_nulls("y"))
    return pl.concat(parts, how="diagonal")
