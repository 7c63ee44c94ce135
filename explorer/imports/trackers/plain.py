"""The files that scripts, Lightning and Hydra write: settings as JSON or YAML, and logs."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from explorer.imports.names import STEPS, is_lr, last_part
from explorer.imports.nested import flattened, json_values
from explorer.imports.trackers.run import Damaged, Run, number

# A file with more fields than this, such as a vocabulary, does not describe a run.
_MOST_FIELDS = 2000


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads a tagged Python object, as Lightning saves them, as plain data."""

    def untagged(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        return self.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.add_constructor(None, _Loader.untagged)


def text_of(file: Path) -> str:
    return file.read_text("utf-8-sig")


def yaml_of(file: Path) -> dict[str, Any]:
    document = yaml.load(text_of(file), _Loader)
    return document if isinstance(document, dict) else {}


def read_yaml(file: Path, run: Run) -> None:
    """A value that only refers to another, as Hydra's `${optimizer.lr}` does, is looked up."""
    settings = flattened(yaml_of(file))
    for name, value in settings.items():
        reference = re.fullmatch(r"\$\{([\w.]+)\}", value)
        run.settings[name] = settings.get(reference[1], value) if reference else value


def read_json(file: Path, run: Run) -> None:
    values = list(json_values(text_of(file), file.name))
    if not values:
        raise Damaged("it is empty")
    if len(values) > 1 or file.suffix != ".json" or isinstance(values[0], list):
        _read_history(values[0] if isinstance(values[0], list) else values, "", run)
    elif isinstance(values[0], dict):
        _read_object(values[0], "", run)
    if len(run.settings) + len(run.metrics) > _MOST_FIELDS:
        run.settings, run.metrics = {}, {}


def _read_object(record: dict[str, Any], prefix: str, run: Run) -> None:
    for key, value in record.items():
        name = prefix + key
        if isinstance(value, dict):
            _read_object(value, f"{name}.", run)
        elif isinstance(value, list) and value and isinstance(value[-1], dict):
            _read_history(value, f"{name}.", run)
        elif isinstance(value, list) and value and is_lr(name, run.wanted.lr):
            run.log(name, range(1, len(value) + 1), value)
        else:
            run.settings |= flattened({name: value})


def _read_history(entries: list[Any], prefix: str, run: Run) -> None:
    rows = [flattened(it, prefix) for it in entries if isinstance(it, dict)]
    names = list(dict.fromkeys(name for row in rows for name in row))
    columns = {name: [row.get(name) for row in rows] for name in names[:_MOST_FIELDS]}
    # A null is how many JSON writers spell NaN, so it must not uncover an earlier value.
    nulls = {prefix + key for key, it in entries[-1].items() if it is None} if rows else set()
    _read_log({name: it for name, it in columns.items() if name not in nulls}, run, bool(prefix))


def read_csv(file: Path, run: Run) -> None:
    text = text_of(file)
    header, *rows = list(filter(None, csv.reader(io.StringIO(text, newline="")))) or [[]]
    if rows and not text.endswith(("\n", "\r")):
        # Lightning ends every row, so there an open one may have lost some of its digits.
        is_cut = len(rows[-1]) < len(header) or file.with_name("hparams.yaml").exists()
        if is_cut:
            raise Damaged("its last row is cut short")
    columns = dict(zip(map(str.strip, header), itertools.zip_longest(*rows), strict=False))
    if len(rows) == 1 or any(last_part(name) in STEPS for name in columns):
        _read_log(columns, run, is_nested=False)


def _read_log(columns: dict[str, Any], run: Run, is_nested: bool) -> None:
    named = {last_part(name): name for name in columns}
    axis = next((named[it] for it in STEPS if it in named), None)
    for name, values in columns.items():
        steps = columns[axis] if axis else range(1, len(values) + 1)
        run.log(name, steps, values)
        is_schedule = name in run.metrics and run.metrics[name].is_peak
        if is_schedule and not (_advances(steps, values) and (axis or is_nested)):
            raise Damaged("it holds several runs, so import it on its own")


def _advances(steps: Sequence[Any], values: Sequence[Any]) -> bool:
    """Whether a log mostly moves on from row to row. A resumed run goes back now and then."""
    logged = [number(step) or 0 for step, it in zip(steps, values, strict=True) if it]
    return 2 * len(set(logged)) > len(logged) or logged == sorted(logged) != logged[::-1]
