"""Charts as SVG, PDF or PNG files, for use in a paper."""

import re
from collections.abc import Iterator, Mapping

import altair as alt
import vl_convert

from explorer.reports.embedding import VEGA_LITE

_LONGEST_NAME = 120
_OPTIONS = {"png": {"scale": 2}}


def file_stem(name: str) -> str:
    stem = re.sub(r"[^\w.=]+", "-", name.lower()).strip("-.")
    return stem.encode()[-_LONGEST_NAME:].decode(errors="ignore")


def images(charts: Mapping[str, alt.TopLevelMixin], form: str) -> Iterator[tuple[str, bytes]]:
    """Yield a file name and its content for each chart. `form` is svg, pdf or png."""
    taken: set[str] = set()
    for name, chart in charts.items():
        stem = file_stem(name)
        if stem in taken:
            stem += f"-{len(taken)}"
        taken.add(stem)
        converter = getattr(vl_convert, f"vegalite_to_{form}")
        options = {"vl_version": VEGA_LITE, "allowed_base_urls": []}
        data = converter(chart.to_dict(validate=False), **options, **_OPTIONS.get(form, {}))
        yield f"{stem}.{form}", data.encode() if isinstance(data, str) else data
