"""A W&B run's local folder. An offline run has its settings and metrics in the .wandb file alone.

The messages are W&B's own, but its Python package has no reader for the file around them.
"""

import itertools
import json
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from wandb.proto.wandb_internal_pb2 import Record

from explorer.imports.names import is_lr, is_named, is_result
from explorer.imports.nested import flattened
from explorer.imports.trackers.run import Damaged, Logged, Run

_BLOCK = 32768
_HEADER = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


def read_records(file: Path, run: Run) -> None:
    history = []
    summary: dict[str, str] = {}
    run.state = None if run.wanted.keep_short else "unfinished"
    for record in _records(file):
        match record.WhichOneof("record_type"):
            case "run":
                run.identity = record.run.run_id
                names = {"run_name": record.run.display_name, "group": record.run.run_group}
                run.settings |= {name: value for name, value in names.items() if value}
                run.settings |= _values(record.run.config.update)
            case "config":
                run.settings |= _values(record.config.update)
            case "history":
                row = _values(record.history.item, null="")
                history.append((row.get("_step", record.history.step.num), row))
            case "summary":
                summary |= _values(record.summary.update, null="")
            case "exit":
                run.state = "crashed" if record.exit.exit_code else None
    run.log_rows(history)
    for name, value in summary.items():
        if value and (not is_lr(name, run.wanted.lr) or name not in run.metrics):
            run.metrics[name] = run.metrics.get(name, Logged(value, None))._replace(value=value)
        elif is_named(name, run.wanted.loss):
            run.metrics.setdefault(name, Logged(math.nan, None))
    for name in {name for _, row in history for name in row if row[name] == ""}:
        logged = [(step, row[name]) for step, row in history if name in row]
        is_loss = is_named(name, run.wanted.loss) or (is_result(name, None) and name in run.metrics)
        if is_loss and _ends_in_nan([value for _, value in logged]):
            run.metrics[name] = Logged(math.nan, float(logged[-1][0]))


def _ends_in_nan(values: list[str]) -> bool:
    """Older clients write NumPy's NaN as null. So is a None between evaluations, but regularly."""
    gaps = [len(list(same)) for value, same in itertools.groupby(values) if not value]
    return not values[-1] and gaps[-1] > max(gaps[:-1], default=0)


def _values(items: Any, null: str | None = None) -> dict[str, str]:
    values = {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
    own = {name: value for name, value in values.items() if not name.startswith("_wandb")}
    return flattened(own, null=null)


def _records(file: Path) -> Iterator[Any]:
    """The file is a LevelDB log: blocks of checksummed pieces, which join up into records."""
    pieces: list[bytes] = []
    with file.open("rb") as opened:
        if not opened.read(_HEADER.size).startswith(b":W&B"):
            raise Damaged("it does not start as W&B's files do")
        while True:
            if (left := -opened.tell() % _BLOCK) < _HEADER.size:
                opened.read(left)
            if not (header := opened.read(_HEADER.size)) and not pieces:
                return
            stored, length, kind = _HEADER.unpack(header.ljust(_HEADER.size, b"\xff"))
            pieces.append(opened.read(length))
            if zlib.crc32(bytes([kind]) + pieces[-1]) != stored:
                raise Damaged("a record is cut short, or fails its checksum")
            if kind in (_WHOLE, _LAST):
                try:
                    yield Record.FromString(b"".join(pieces))
                except DecodeError as error:
                    raise Damaged(str(error)) from None
                pieces = []
