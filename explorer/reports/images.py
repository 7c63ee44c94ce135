"""Charts as files of their own, for a paper."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import altair as alt
import vl_convert

from explorer.reports.embedding import VEGA_LITE

_LONGEST_NAME = 120


def images(charts: Mapping[str, alt.TopLevelMixin], form: str) -> Iterator[tuple[str, bytes]]:
    """Yield a file name and its content for each chart. `form` is svg, pdf or png."""
    taken: set[str] = set()
    for name, chart in charts.items():
        stem = re.sub(r"[^\w.=]+", "-", name.lower()).strip("-.")
        stem = stem.encode()[-_LONGEST_NAME:].decode(errors="ignore")
        if stem in taken:
            stem += f"-{len(taken)}"
        taken.add(stem)
        yield f"{stem}.{form}", image(chart, form)


def image(chart: alt.TopLevelMixin, form: str) -> bytes:
    spec = chart.to_dict(validate=False)
    options: dict[str, Any] = {"vl_version": VEGA_LITE, "allowed_base_urls": []}
    if form == "svg":
        return vl_convert.vegalite_to_svg(spec, **options).encode()
    if form == "pdf":
        return vl_convert.vegalite_to_pdf(spec, **options)
    return vl_convert.vegalite_to_png(spec, scale=2, **options)
