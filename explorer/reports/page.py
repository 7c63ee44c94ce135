"""The report as one HTML file that needs no network."""

import json
from functools import cache
from typing import Any

import jinja2
import polars as pl
import vl_convert
from markupsafe import Markup

from explorer.analysis import Tables
from explorer.reports import formats, provenance
from explorer.reports.embedding import VEGA_LITE, packed, packed_chart
from explorer.reports.figures import figures, training
from explorer.reports.findings import findings, survival
from explorer.reports.histories import MOST_SEEDS, training_curves
from explorer.reports.limits import Shown, within_limits
from explorer.reports.measure_tables import curve_table, landscape_table, ranking_table
from explorer.reports.phrases import as_html
from explorer.reports.quantities import TOPICS
from explorer.reports.sections import Section, sections
from explorer.reports.weaknesses import unfinished, weaknesses
from explorer.text.words import counted, duration


def render_page(tables: Tables, title: str) -> str:
    """Return the whole page. It is not ASCII: write it as UTF-8."""
    totals = tables.provenance.select("trials", "diverged", "failed").sum().row(0, named=True)
    shown, omissions = within_limits(sections(tables))
    histories = training_curves(tables, [it.drawn for it in shown])
    downloads, too_large = provenance.downloads(tables)
    return _template().render(
        title=title,
        totals=totals,
        omissions=unfinished(tables) + omissions,
        claims=tables.claims.height,
        where=tables.where,
        target=None if tables.target is None else formats.setting(tables.target),
        tasks=[
            _task(tables, it, histories.filter(section=index).drop("section"))
            for index, it in enumerate(shown)
        ],
        training={scale: packed_chart(training.draw(scale)) for scale in training.SCALES},
        most_seeds=MOST_SEEDS,
        sources=provenance.sources(tables),
        report_command=provenance.report_command(tables),
        runs=tables.provenance.rows(named=True),
        downloads=downloads,
        too_large=too_large,
        vega=_vega_bundle(),
    )


def _task(tables: Tables, shown: Shown, histories: pl.DataFrame) -> dict[str, Any]:
    whole, drawn = shown.whole, shown.drawn
    charts = {name: packed_chart(chart) for name, chart in figures(drawn, tables).items()}
    facts = [
        *(
            f"{name}, {'higher' if whole.sign < 0 else 'lower'} is better"
            for name in whole.distinct("task_metric")
        ),
        *(_losses(whole, name) for name in ("target", "baseline")),
        whole.steps_text,
        "" if whole.distinct("import_bins") else formats.extent(whole.distinct("seeds"), "seed"),
    ]
    return {
        "section": whole,
        "facts": [fact for fact in facts if fact],
        "contests": [
            {
                "name": name,
                "section": rivals,
                "findings": findings(rivals),
                "ranking": ranking_table(rivals),
                "survival": survival(rivals),
            }
            for name, rivals in whole.contests.items()
        ],
        "cautions": weaknesses(tables, whole) + shown.omissions,
        "charts": charts,
        "histories": packed(histories.write_json().encode()) if histories.height else None,
        "landscapes": landscape_table(drawn),
        "curves": curve_table(drawn),
        "curve_count": len(drawn.curves),
        "probes": [it for it in TOPICS if any(part.name in charts for part in it.quantities)],
    }


def _losses(section: Section, name: str) -> str:
    losses = section.distinct(f"{name}_loss")
    ends = dict.fromkeys(formats.number(loss) for loss in losses[:1] + losses[-1:])
    return f"{name} {section.noun} {' to '.join(ends)}" if losses else ""


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("explorer.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "fromjson": json.loads,
        "sentence": as_html,
        "counted": counted,
        "duration": duration,
        "setting": formats.setting,
        "packed": lambda text: packed(text.encode()),
    }
    return environment.get_template("page.html")


@cache
def _vega_bundle() -> Markup:
    """Vega, Vega-Lite and `vegaEmbed`, at the version that Altair writes for."""
    # The stub requires `snippet`, which the function itself defaults.
    return Markup(vl_convert.javascript_bundle(vl_version=VEGA_LITE))  # type: ignore[call-arg]
