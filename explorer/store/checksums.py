"""A CRC-32 of a whole file, kept inside that file.

Parquet's page checksums are not enough: polars does not verify them, and they leave out the page
headers, the statistics and the rest of the footer. So each file also holds a checksum of all its
other bytes, as a string in a Parquet file's metadata or in a manifest.
"""

import zlib

_PREFIX, _DIGITS = b"explorer-crc32:", 8
BLANK_SEAL = _PREFIX.decode() + "0" * _DIGITS


def sealed(data: bytes) -> bytes:
    """Fill in the last `BLANK_SEAL` of a file."""
    start = data.rindex(_PREFIX) + len(_PREFIX)
    return data[:start] + _checksum(data, start) + data[start + _DIGITS :]


def sealed_json(data: bytes) -> bytes:
    """Add a checksum to a JSON object, as its last key."""
    return sealed(data.rstrip().removesuffix(b"}") + f',"checksum":"{BLANK_SEAL}"}}'.encode())


def has_seal(data: bytes) -> bool:
    return data.rfind(_PREFIX) >= 0


def has_broken_seal(data: bytes) -> bool:
    start = data.rfind(_PREFIX) + len(_PREFIX)
    return has_seal(data) and data[start : start + _DIGITS] != _checksum(data, start)


def _checksum(data: bytes, start: int) -> bytes:
    view = memoryview(data)
    return b"%08x" % zlib.crc32(view[start + _DIGITS :], zlib.crc32(view[:start]))
