"""TensorBoard's event files: scalars, and the settings of the HParams plugin.

The messages are TensorBoard's own. Its reader is not used, because it ends silently at a damaged
record, and computes checksums in Python.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.util.tensor_util import make_ndarray

from explorer.imports.trackers.run import Damaged, Run

_HEADER = struct.Struct("<QI")


def read_events(file: Path, run: Run) -> None:
    steps: dict[str, list[int]] = defaultdict(list)
    values: dict[str, list[float]] = defaultdict(list)
    for event in _events(file):
        for entry in event.summary.value:
            if entry.HasField("simple_value"):
                value = entry.simple_value
            elif entry.metadata.plugin_data.plugin_name == "hparams":
                run.settings |= _settings(entry.metadata.plugin_data.content)
                continue
            elif entry.HasField("tensor") and not entry.tensor.tensor_shape.dim:
                value = make_ndarray(entry.tensor).item()
            else:
                continue
            steps[entry.tag].append(event.step)
            values[entry.tag].append(value)
    for tag, logged in values.items():
        if isinstance(logged[-1], float | int):
            run.log(tag, steps[tag], logged)
            # Single precision turns 0.001 into 0.0010000000475, which nobody ran.
            run.metrics[tag] = run.metrics[tag]._replace(value=f"{run.metrics[tag].value:.7g}")


def _settings(content: bytes) -> dict[str, str]:
    given = HParamsPluginData.FromString(content).session_start_info.hparams
    return {
        name: str(getattr(value, kind))
        for name, value in given.items()
        if (kind := value.WhichOneof("kind"))
    }


def _events(file: Path) -> Iterator[Any]:
    """A record is its length, that length's checksum, an event, and the event's checksum."""
    size = file.stat().st_size
    with file.open("rb") as opened:
        while header := opened.read(_HEADER.size):
            length = _HEADER.unpack(header)[0] if len(header) == _HEADER.size else size
            if opened.tell() + length + 4 > size:
                raise Damaged("its last record is cut short")
            data, stored = opened.read(length), int.from_bytes(opened.read(4), "little")
            crc = google_crc32c.value(data)
            if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != stored:
                raise Damaged("a record fails its checksum")
            try:
                yield Event.FromString(data)
            except DecodeError as error:
                raise Damaged(str(error)) from None
