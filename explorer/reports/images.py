"""Charts as SVG, PDF or PNG files, for use in a paper."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import altair as alt
import vl_convert

from explorer.errors import ExplorerError
from explorer.reports.embedding import VEGA_LITE
from explorer.text.words import listed

_LONGEST_NAME = 120
_FROM_SVG: dict[str, Callable[[str], bytes]] = {
    "svg": str.encode,
    "pdf": vl_convert.svg_to_pdf,
    "png": partial(vl_convert.svg_to_png, scale=2),
}


def file_stem(name: str) -> str:
    stem = re.sub(r"[^\w.=]+", "-", name.lower()).strip("-.")
    return stem.encode()[-_LONGEST_NAME:].decode(errors="ignore")


def images(charts: Mapping[str, alt.TopLevelMixin], form: str) -> Iterator[tuple[str, bytes]]:
    """Yield a file name and its content for each chart. `form` is svg, pdf or png.

    Raises:
        ExplorerError: after the other charts, if any came out blank.
    """
    taken: set[str] = set()
    blank = []
    for name, chart in charts.items():
        stem = file_stem(name)
        if stem in taken:
            stem += f"-{len(taken)}"
        taken.add(stem)
        spec = chart.to_dict(validate=False)
        svg = vl_convert.vegalite_to_svg(spec, vl_version=VEGA_LITE, allowed_base_urls=[])
        # Vega only prints its errors, and then returns a picture with no marks.
        if " role-mark" in svg:
            yield f"{stem}.{form}", _FROM_SVG[form](svg)
        else:
            blank.append(name)
    if blank:
        raise ExplorerError(
            f"Vega could not draw {listed(blank)}, so no file was written for that. "
            "Try the chart's own menu in the report, or draw fewer trials with --where."
        )
