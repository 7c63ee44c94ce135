"""What a reader should know before trusting a page's findings."""

from collections.abc import Iterator

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.status import status
from explorer.reports.phrases import places
from explorer.reports.sections import Section
from explorer.text.words import counted


def unfinished(tables: Tables) -> list[str]:
    """A sentence for each sweep on the page that lacks some of its trials."""
    sweeps = [it.sweep_id for it in tables.manifests_of(tables.sensitivity) if it.kind == "sweep"]
    if not sweeps:
        return []
    rows = pl.concat(map(status, tables.stores)).filter(pl.col("sweep_id").is_in(sweeps))
    furthest = rows.sort("missing").unique("sweep_id", keep="first", maintain_order=True)
    return [
        f"The sweep {row['name']} has not run {row['missing']:,} of its "
        f"{counted(row['planned'], 'planned trial')}, so these results may change. Run it again to "
        "finish it."
        for row in furthest.filter(pl.col("missing") > 0).rows(named=True)
    ]


def weaknesses(tables: Tables, section: Section) -> list[str]:
    is_own = pl.col("task_label") == section.task
    curves = tables.sensitivity.filter(is_own)
    found = [
        text for name, rivals in section.contests.items() for text in _of_ranking(rivals, name)
    ]
    found += tables.cautions_on(is_own)
    if failed := int(curves["failed"].sum()):
        found.append(
            f"The measures leave out {counted(failed, 'failed trial')}. `explorer status` says "
            "why, and running the sweep again retries them."
        )
    if any(curve.has_basin and curve.measures["target_loss"] is None for curve in section.curves):
        found.append(
            "With no target, a basin is where a curve is within 5% of its own best, so a method "
            "that is poor at every lr can have a wide one. Give --target."
        )
    found += [
        f"Each lr shows its best setting of {names}, which flatters it if the runs are noisy."
        for names in section.distinct("import_best_over")
    ]
    for manifest in tables.manifests_of(curves):
        if manifest.kind == "import":
            found += manifest.source["notes"]
            found += [
                f"The import of {manifest.name} left out {counted(count, 'row')} ({cause})."
                for cause, count in manifest.source["skipped"].items()
            ]
    return list(dict.fromkeys(found))


def _of_ranking(section: Section, contest: str) -> Iterator[str]:
    axis, where = section.axis, f" at {contest}" if contest else ""
    if section.ranked and not section.shared:
        yield (
            f"No {axis} has a result for every method{where}, so each is ranked at its own and the "
            f"order is not a fair one. Run them all at one {axis}."
        )
    elif left_out := [at for at in section.measured if at not in section.shared]:
        yield (
            f"The ranking{where} leaves out {places(axis, left_out)}, where some methods have no "
            "result."
        )
