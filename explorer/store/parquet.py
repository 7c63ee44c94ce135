"""Encoding and scanning a store's Parquet files."""

import io
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import polars as pl

from explorer.store.checksums import BLANK_SEAL, sealed
from explorer.store.schema import FORMAT

# A file's path, or its bytes.
Source = Any
UNREADABLE = pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError
_ROWS_PER_GROUP = 1 << 18


def new_file_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:12]}.parquet"


def as_parquet(rows: pl.DataFrame) -> bytes:
    """Encode rows with Explorer's checksum, and with page checksums, which polars cannot write."""
    from pyarrow import parquet

    buffer, table = io.BytesIO(), rows.to_arrow()
    # Floats and ids seldom repeat, and the range of a column of JSON would only swell the footer.
    repeating = [name for name, dtype in rows.schema.items() if not dtype.is_float()]
    with parquet.ParquetWriter(
        buffer,
        table.schema,
        compression="zstd",
        use_dictionary=[name for name in repeating if name != "trial_id"],
        write_statistics=[name for name, dtype in rows.schema.items() if dtype != pl.String],
        write_page_checksum=True,
    ) as writer:
        writer.write_table(table, _ROWS_PER_GROUP)
        writer.add_key_value_metadata(
            {"explorer.format": str(FORMAT), "explorer.checksum": BLANK_SEAL}
        )
    return sealed(buffer.getvalue())


def scan_exactly(sources: Sequence[Source], schema: pl.Schema) -> pl.LazyFrame:
    """Scan files that must have exactly these columns."""
    if not sources:
        return pl.LazyFrame(schema=schema)
    return pl.scan_parquet(list(sources), schema=schema, glob=False, hive_partitioning=False)


def stamped_format(source: Source) -> int | None:
    """Return the format in a file's metadata. A file that another tool has rewritten has none."""
    try:
        return int(pl.read_parquet_metadata(source)["explorer.format"])
    except (*UNREADABLE, KeyError, ValueError):
        return None


def is_intact(data: bytes) -> bool:
    """Whether all of a file decodes, and matches the page checksums that it has."""
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(io.BytesIO(data), page_checksum_verification=True)
        file.read().validate(full=True)
    except (pyarrow.ArrowException, OSError, ValueError):
        return False
    return True
