"""Regroups the analysis tables into a section for each task."""

from dataclasses import replace
from operator import itemgetter
from typing import Any

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.landscapes.law_points import memory_name
from explorer.analysis.trials.labels import axis_name, grows_harder, is_choice
from explorer.reports import formats
from explorer.reports.looks import looks
from explorer.reports.quantities import BY_PART
from explorer.reports.sections import Curve, Landscape, Row, Section, ascending, grouped, in_order
from explorer.text.numbers import size_texts

# With more landscapes than this, a page leaves the laws to `query`, since each takes milliseconds.
MOST_LAWS = 2000

_POINT_COLUMNS = (
    *("curve_id", "lr", "loss", "lowest_loss", "highest_loss"),
    *("completed", "diverged", "failed", "declared", "accuracy"),
)
_PROBE_COLUMNS = (
    *("curve_id", "quantity", "stage", "part", "position", "value", "lr", "seeds", "edge_lr"),
)
_FIT_COLUMNS = ("landscape_id", "measure", "fit", "fit_lower", "fit_upper")


def sections(tables: Tables) -> list[Section]:
    """Return the tasks and their landscapes in the order that the search spaces declare them."""
    axis = tables.axis
    by_curve, by_landscape = itemgetter("curve_id"), itemgetter("landscape_id")
    points = grouped(tables.points.select(_POINT_COLUMNS).iter_rows(named=True), by_curve)
    laws, optima = _laws(tables)
    checks = {law["landscape_id"]: law["holdout_regret"] for law in laws if law["quantity"] == "lr"}
    laws_of, optima_of = (grouped(rows, itemgetter("task_label")) for rows in (laws, optima))
    shared = [name for name in tables.place if name != axis]
    probes = grouped(tables.probe_curves.select(_PROBE_COLUMNS).iter_rows(named=True), by_curve)
    fits = grouped(tables.fits.select(*_FIT_COLUMNS, at=axis).iter_rows(named=True), by_landscape)
    curves = grouped(tables.sensitivity.iter_rows(named=True), by_landscape)
    claims = grouped(tables.claims.iter_rows(named=True), by_landscape)
    ranks = enumerate(tables.ranking.iter_rows(named=True))
    ranking = {row["landscape_id"]: row | {"row": index} for index, row in ranks}
    planned = (
        key
        for manifest in tables.manifests
        if manifest.kind == "sweep"
        for key in manifest.curve_ids
    )
    order = {curve_id: i for i, curve_id in enumerate(dict.fromkeys(planned))}

    headlined = set(tables.headlined["curve_id"])

    written_sizes = [name for name in tables.sizes if name not in tables.numeric]

    def declared_position(landscape: Row) -> tuple[Any, ...]:
        members = curves[landscape["landscape_id"]]
        first = min(order.get(curve["curve_id"], len(order)) for curve in members)
        return first, *(in_order(landscape[name]) for name in written_sizes)

    columns = dict.fromkeys([*tables.place, *tables.sizes])
    sizes = size_texts(value for name in columns for value in tables.curves[name].unique())
    parts = (
        tables.probe_curves.filter(pl.col("quantity").is_in(BY_PART))["part"].fill_null("").unique()
    )

    def curve_of(row: Row, method: str) -> Curve:
        key, at = row["curve_id"], row[axis]
        by_quantity = grouped(probes[key], itemgetter("quantity"))
        name = "none" if at is None and axis != "memory" else formats.setting(at)
        return Curve(
            *(at, sizes.get(at, name), method, look_of[method], row, points[key], by_quantity),
            is_headlined=key in headlined,
            contest=tuple(row[column] for column in tables.place),
        )

    scaling = sorted(tables.scaling.iter_rows(named=True), key=declared_position)
    methods = _methods(scaling, axis, sizes)
    components = itemgetter("architecture_label", "optimizer_label")
    look_of = looks({methods[row["landscape_id"]]: components(row) for row in scaling})
    found = []
    for task, rows in grouped(scaling, itemgetter("task_label")).items():
        landscapes: dict[str, Landscape] = {}
        for row in rows:
            key, method = row["landscape_id"], methods[row["landscape_id"]]
            members = [curve_of(curve, method) for curve in curves[key]]
            is_clear = {claim["claim"]: claim["is_clear"] for claim in claims[key]}
            if row["curves_learned"] == 0:  # the least bad of the lrs that all fail is no finding
                row = row | {name: None for name in row if name.startswith("best_lr_exponent")}
                fits[key] = [fit for fit in fits[key] if fit["measure"] != "best_lr"]
            landscapes[method] = Landscape(
                method,
                look_of[method],
                members,
                row | {"holdout_regret": checks.get(key)},
                ranking.get(key, {}),
                fits[key],
                is_clear,
                grows_harder(axis, row.get("import_memory")),
                is_choice(axis, row.get("import_memory")),
                tuple((formats.label(axis_name([row], name)), row[name]) for name in shared),
            )
        section = Section(task, formats.label(axis_name(rows, axis)), list(landscapes.values()))
        names = {curve.at: curve.name for curve in section.curves}
        memories = [names[at] for at in ascending(names)]
        section = replace(section, size_texts=sizes, memories=memories, parts=parts.to_list())
        is_size = not (section.grows_harder or section.is_choice)
        has_sizes = is_size or any(name != axis for name in tables.sizes)
        if has_sizes or {law["quantity"] for law in laws_of[task]} - {"lr", "edge_lr"}:
            section = replace(section, laws=laws_of[task], optima=optima_of[task])
        found.append(_with_imported_names(section, tables))
    return found


def omitted_laws(tables: Tables) -> list[str]:
    """A sentence, if the page would show laws but for the number of landscapes."""
    note = f"A page of over {MOST_LAWS:,} landscapes shows no laws. Query `laws`, or use --where."
    return [note] * (tables.scaling.height > MOST_LAWS and bool(tables.sizes))


def _laws(tables: Tables) -> tuple[list[Row], list[Row]]:
    """The rows of `laws`, and those of `optima` with their `_place` along the laws' axes."""
    if tables.scaling.height > MOST_LAWS:
        return [], []
    name = memory_name(tables.curves)
    place = pl.struct(
        pl.col(axis).alias(name if axis == "memory" else axis) for axis in tables.law_axes
    )
    return tables.laws.rows(named=True), tables.optima.with_columns(_place=place).rows(named=True)


def _with_imported_names(section: Section, tables: Tables) -> Section:
    if not all(landscape.measures.get("import_name") for landscape in section.landscapes):
        return section
    names = section.distinct("import_name")
    flags = [
        manifest.source["flags"]
        for manifest in tables.manifests
        if manifest.kind == "import" and manifest.name in names
    ]
    lrs = {flag["lr"] for flag in flags}
    columns = {
        ", ".join(name for name in flag["by"] if name not in (flag["task"], tables.axis))
        for flag in flags
    }
    return replace(
        section,
        lr_name=formats.label(lrs.pop()) if len(lrs) == 1 else "lr",
        method_heading=(len(columns) == len(names) == 1 and formats.label(columns.pop()))
        or "method",
    )


def _methods(scaling: list[Row], axis: str, sizes: dict[float, str]) -> dict[str, str]:
    """The name of each landscape's method, by its `landscape_id`."""
    has_memories = axis != "memory" and len({row["memory"] for row in scaling}) > 1
    names, taken = {}, set()
    for row in scaling:
        key, parts = row["landscape_id"], [row["method_label"]]
        if has_memories and (memory := row["memory"]) is not None:
            parts.append(
                f"{axis_name([row], 'memory')}={sizes.get(memory, formats.setting(memory))}"
            )
        name = formats.label(" · ".join(filter(None, parts)))
        # Labels are free text, so two different methods can end up with the same name.
        names[key] = name + f" [{key[:8]}]" * ((row["task_label"], name) in taken)
        taken.add((row["task_label"], name))
    return names
