"""The report as one HTML file that needs no network."""

import json
from functools import cache
from typing import Any

import altair as alt
import jinja2
import vl_convert
import yaml
from markupsafe import Markup

from explorer.analysis import Tables
from explorer.reports import formats
from explorer.reports.figures import FIGURES, probes
from explorer.reports.measure_tables import curve_table, landscape_table
from explorer.reports.quantities import TOPICS
from explorer.reports.sections import Section, sections
from explorer.words import counted


def render_page(tables: Tables, title: str) -> str:
    """Return the whole page. It is not ASCII: write it as UTF-8."""
    totals = tables.sensitivity.select("completed", "diverged", "failed").sum().row(0, named=True)
    return _template().render(
        title=title,
        trials=sum(totals.values()),
        totals=totals,
        axis=tables.axis,
        cautions=tables.cautions,
        where=tables.where,
        target=None if tables.target is None else formats.setting(tables.target),
        tasks=[_task(section) for section in sections(tables)],
        manifests=tables.manifests,
        runs=tables.provenance.rows(named=True),
        vega=_vega_bundle(),
    )


def _task(section: Section) -> dict[str, Any]:
    facts = [
        *(_losses(section, name) for name in ("target", "baseline")),
        section.steps_text,
        formats.extent(section.distinct("seeds"), "seed"),
    ]
    return {
        "name": section.task,
        "facts": [fact for fact in facts if fact],
        "specs": {name: draw(section).to_dict(validate=False) for name, draw in FIGURES.items()},
        "landscapes": landscape_table(section),
        "curves": curve_table(section),
        "curve_count": len(section.curves),
        "probes": _probe_topics(section),
    }


def _probe_topics(section: Section) -> list[dict[str, Any]]:
    drawn, topics = probes.draw_all(section), []
    for topic in TOPICS:
        if charts := [drawn[it.name] for it in topic.quantities if it.name in drawn]:
            specs = [chart.to_dict(validate=False) for chart in charts]
            topics.append({"heading": topic.heading, "note": topic.note, "specs": specs})
    return topics


def _losses(section: Section, name: str) -> str:
    losses = section.distinct(f"{name}_loss")
    ends = dict.fromkeys(formats.number(loss) for loss in losses[:1] + losses[-1:])
    return f"{name} loss {' to '.join(ends)}" if losses else ""


def _as_yaml(source: dict[str, Any]) -> str:
    return yaml.safe_dump(
        source, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("explorer.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # `tojson` escapes <, > and &, so no label can end a script. NaN would not parse as JSON.
    environment.policies["json.dumps_kwargs"] = {
        "allow_nan": False,
        "ensure_ascii": False,
        "separators": (",", ":"),
    }
    environment.filters |= {"yaml": _as_yaml, "fromjson": json.loads, "counted": counted}
    return environment.get_template("page.html")


@cache
def _vega_bundle() -> Markup:
    """Vega, Vega-Lite and `vegaEmbed`, at the version that Altair writes for."""
    version = "_".join(alt.SCHEMA_VERSION.split(".")[:2])
    # The stub requires `snippet`, which the function itself defaults.
    return Markup(vl_convert.javascript_bundle(vl_version=version))  # type: ignore[call-arg]
