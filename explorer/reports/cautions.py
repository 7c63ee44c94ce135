"""Warnings that a reader should see before trusting a report's findings."""

import shlex
from collections.abc import Iterator

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.status import status
from explorer.reports.phrases import axis_values
from explorer.reports.sections import Section
from explorer.text.words import counted, joined


def unfinished(tables: Tables) -> list[str]:
    """Return a sentence for each sweep on the page that still has trials to run."""
    sweeps = [
        manifest.sweep_id
        for manifest in tables.manifests_of(tables.sensitivity)
        if manifest.kind == "sweep"
    ]
    if not sweeps:
        return []
    rows = pl.concat(map(status, tables.stores)).filter(pl.col("sweep_id").is_in(sweeps))
    furthest = rows.sort("missing", "may_add").unique("sweep_id", keep="first", maintain_order=True)
    return [
        f"The sweep {row['name']} has not run {row['missing']:,} of its "
        f"{counted(row['planned'], 'planned trial')}, so these results may change. Run it again to "
        "finish it."
        if row["missing"]
        else f"The sweep {row['name']} may still add trials, so these results may change. Run it "
        "again to finish it."
        for row in furthest.filter(pl.col("missing") + pl.col("may_add") > 0).rows(named=True)
    ]


def without_results(tables: Tables) -> list[str]:
    """Return a sentence for each method that a sweep singled out, if it has no result on a task."""
    own = pl.col("curve_id").is_in([key for sweep in tables.manifests for key in sweep.versus_ids])
    curves = tables.sensitivity.filter(own)
    curves = curves.filter(pl.col("completed").sum().over("method_label", "task_label") == 0)
    tasks = pl.col("task_label").unique(maintain_order=True)
    return [
        f"Every trial of {method} diverged or failed on {joined(names)}, so it gets no verdict."
        for method, names in curves.group_by("method_label", maintain_order=True).agg(tasks).rows()
    ]


def cautions(tables: Tables, section: Section) -> list[str]:
    is_own = pl.col("task_label") == section.task
    curves = tables.sensitivity.filter(is_own)
    found = [text for name, part in section.by_place.items() for text in _of_ranking(part, name)]
    found += tables.cautions_on(is_own)
    if failed := int(curves["failed"].sum()):
        found.append(
            f"There is no result for {counted(failed, 'trial')}, and an lr at which most have none "
            "is in no basin. `explorer status` shows the errors."
            + " Run the sweep again to retry them."
            * (not section.distinct("import_name"))
        )
    for sentence, overrides in tables.advice_on(is_own).items():
        flags = shlex.join(word for override in overrides for word in ("--set", override))
        found.append(sentence + f" To test that, sweep again with {flags}" * bool(flags))
    found += [
        f"Each lr shows its best setting of {names}, which with one seed is optimistic if the runs "
        "are noisy."
        for names in section.distinct("import_best_over")
        if curves["interval_note"].count()
    ]
    for manifest in tables.manifests_of(curves):
        if manifest.kind == "import":
            found += manifest.source["notes"]
            found += [
                f"The import of {manifest.name} left out {counted(count, 'row')} ({cause})."
                for cause, count in manifest.source["skipped"].items()
            ]
    return list(dict.fromkeys(found))


def _of_ranking(section: Section, group: str) -> Iterator[str]:
    axis, where = section.axis, f" at {group}" if group else ""
    if section.ranked and not section.shared:
        yield (
            f"No {axis} has a result for every method{where}, so the ranking is not a fair one. "
            f"Run all the methods at the same {axis}."
        )
    elif left_out := [at for at, is_shared in section.is_shared.items() if not is_shared]:
        yield (
            f"The ranking{where} leaves out {axis_values(section, left_out)}, where some methods "
            "have no result."
        )
