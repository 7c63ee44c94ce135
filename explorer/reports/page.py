"""The report as one HTML file that needs no network."""

import inspect
import json
import logging
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import altair as alt
import jinja2
import polars as pl
import vl_convert
from markupsafe import Markup

from explorer.analysis import Tables
from explorer.analysis.trials.labels import axis_name
from explorer.catalog import CATALOG
from explorer.reports import formats, provenance
from explorer.reports.answer import answer, overview
from explorer.reports.cautions import cautions, unfinished, without_results
from explorer.reports.embedding import VEGA_LITE, compressed, compressed_chart
from explorer.reports.figures import MOST_PANELS, figures, progress, training
from explorer.reports.findings import findings, stricter_ranking
from explorer.reports.histories import training_curves
from explorer.reports.images import file_stem
from explorer.reports.laws import law_table
from explorer.reports.limits import LimitedTask, within_limits
from explorer.reports.measure_tables import curve_table, landscape_table, ranking_table
from explorer.reports.pairs import pair_choices
from explorer.reports.phrases import as_html
from explorer.reports.quantities import TOPICS
from explorer.reports.regrouping import omitted_laws, sections
from explorer.reports.results import results
from explorer.reports.sections import Section
from explorer.reports.verdict_tables import matrix_of_sweep
from explorer.text.words import counted, duration


class Report:
    """Builds the charts once, for use in the page and on their own."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._sections = sections(tables)
        self._tasks, self._omissions = within_limits(self._sections)
        self._omissions += omitted_laws(tables)
        self._charts = {task.drawn.task: figures(task.drawn, tables) for task in self._tasks}

    def charts(self) -> dict[str, alt.TopLevelMixin]:
        """Return every chart, named by task and figure, such as `copy/heat_map`."""
        for omission in self._omissions + [text for task in self._tasks for text in task.omissions]:
            logging.getLogger("explorer").warning(omission)
        return {
            f"{task}/{name}": chart
            for task, charts in self._charts.items()
            for name, chart in charts.items()
        }

    @cached_property
    def results(self) -> dict[str, str]:
        """The table of results for a paper, by the name of its file."""
        return results(self._tables, self._sections)

    def page(self, title: str) -> str:
        """Return the page's HTML. It is not ASCII, so write it as UTF-8."""
        tables = self._tables
        histories = training_curves(tables, [task.drawn for task in self._tasks])
        return _template().render(
            title=title,
            tables=tables,
            totals=tables.provenance.select("trials", "diverged", "failed")
            .sum()
            .row(0, named=True),
            blown_up=tables.sensitivity["blown_up"].sum(),
            without_results=without_results(tables),
            omissions=unfinished(tables) + self._omissions,
            matrix=matrix_of_sweep(tables),
            overview=overview(tables, [task.whole for task in self._tasks]),
            most_panels=MOST_PANELS,
            most_memories=progress.MOST_MEMORIES,
            tasks=[
                self._task(section, histories.filter(section=index).drop("section"))
                for index, section in enumerate(self._tasks)
            ],
            training={scale: compressed_chart(training.draw(scale)) for scale in training.SCALES},
            sources=provenance.sources(tables),
            report_command=provenance.report_command(tables),
            downloads=provenance.downloads(
                tables, [task.whole for task in self._tasks], self.results
            ),
            vega=_vega_bundle(),
        )

    def _task(self, task: LimitedTask, histories: pl.DataFrame) -> dict[str, Any]:
        whole, drawn = task.whole, task.drawn
        charts = {name: compressed_chart(chart) for name, chart in self._charts[drawn.task].items()}
        return {
            "section": whole,
            "drawn": drawn,
            "places": task.places,
            "facts": filter(None, _facts(whole)),
            "cautions": cautions(self._tables, whole) + task.omissions,
            "answer": answer(whole, self._tables),
            "meaning": _meaning(whole),
            "choices": pair_choices(self._tables, drawn, len(self._tasks)),
            "charts": charts,
            "histories": compressed(histories.write_json().encode()) if histories.height else None,
            "probes": [
                topic for topic in TOPICS if any(part.name in charts for part in topic.quantities)
            ],
        }


def _meaning(section: Section) -> str:
    """What the task is, and what its memory stands for."""
    row = section.curves[0].measures
    if row.get("import_name") or row.get("task_code") or row["task"] not in CATALOG["task"]:
        is_own = not row.get("import_name") and row["memory"] is not None
        return "Memory is the number of that name that your own code is given." * is_own
    return f"The task: {inspect.getdoc(CATALOG['task'][row['task']])}"


def _facts(section: Section) -> Iterator[str]:
    """Yield the parts of a task's subheading. Some may be empty."""
    for name in section.distinct("task_metric"):
        yield f"{name}, {'higher' if section.sign < 0 else 'lower'} is better"
    for name in "target", "baseline":
        if losses := section.distinct(f"{name}_loss"):
            ends = dict.fromkeys(map(formats.number, (losses[0], losses[-1])))
            yield f"{name} {section.noun} {' to '.join(ends)}"
    memories = {landscape.measures.get("memory") for landscape in section.landscapes} - {None}
    if len(memories) == 1:  # only with --against does a landscape have one memory
        noun = axis_name([section.curves[0].measures], "memory")
        yield f"{noun} {section.setting(memories.pop())}"
    yield section.steps_text
    if not section.distinct("import_bins"):
        counts = (
            point["completed"] + point["diverged"] + point["failed"] for point in section.points
        )
        yield formats.extent(counts, "seed")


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
        "file_stem": file_stem,
        "duration": duration,
        "setting": formats.setting,
        "compressed": lambda text: compressed(text.encode()),
    }
    tables = ranking_table, landscape_table, curve_table, law_table
    for function in findings, stricter_ranking, *tables:
        environment.globals[function.__name__] = function
    return environment.get_template("page.html")


@cache
def _vega_bundle() -> Markup:
    """Return the JavaScript of Vega, Vega-Lite and `vegaEmbed`, at Altair's version."""
    # The type stub requires the argument `snippet`, although the function has a default for it.
    return Markup(vl_convert.javascript_bundle(vl_version=VEGA_LITE))  # type: ignore[call-arg]
