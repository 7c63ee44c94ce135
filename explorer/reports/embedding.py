"""Compresses data for the page, which also keeps a browser from reading a label as markup."""

import base64
import gzip
import json

import altair as alt

VEGA_LITE = "_".join(alt.SCHEMA_VERSION.split(".")[:2])


def compressed(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()


def compressed_chart(chart: alt.TopLevelMixin) -> str:
    return compressed(json.dumps(chart.to_dict(validate=False), allow_nan=False).encode())
