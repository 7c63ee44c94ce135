"""Data inside the page. Compressed, it is a tenth of the size, and no label in it is markup."""

import base64
import gzip
import json

import altair as alt

VEGA_LITE = "_".join(alt.SCHEMA_VERSION.split(".")[:2])


def packed(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()


def packed_chart(chart: alt.TopLevelMixin) -> str:
    return packed(json.dumps(chart.to_dict(validate=False), allow_nan=False).encode())
