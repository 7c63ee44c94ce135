"""Each method's standing over all tasks."""

import polars as pl

from explorer.analysis.curves.points import median


def overview(ranking: pl.DataFrame, axis: str) -> pl.DataFrame:
    """A row for each method, over the tasks that every method was run on, the easiest first.

    Ties, as among methods with no basin, go by the rank in tuned loss.
    """
    method = ["method_label", *["memory"] * (axis != "memory")]
    everyone = ranking.select(method).n_unique() if ranking.height else 0
    shared = ranking.filter(pl.len().over("task_label") == everyone)
    found = shared.group_by(method, maintain_order=True).agg(
        pl.col("mean_basin_width", "relative_sensitivity").mean(),
        pl.col("basin_open").any(),
        tasks=pl.len().cast(pl.Int64),
        tasks_with_basin=(pl.col("mean_basin_width") > 0).sum().cast(pl.Int64),
        median_rank=median(pl.col("rank")),
        mean_loss_rank=pl.col("loss_rank").mean(),
    )
    order = -pl.col("mean_basin_width").round(6), "mean_loss_rank", "relative_sensitivity"
    return found.sort(order, nulls_last=True, maintain_order=True)
