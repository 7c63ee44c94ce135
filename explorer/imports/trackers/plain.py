"""The files that scripts, Lightning and Hydra write: settings as JSON or YAML, and logs."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from explorer.imports.logs import is_schedule
from explorer.imports.names import SEED, STEPS, is_lr, is_result, last_part
from explorer.imports.nested import SMAC, flattened, is_smac, json_values
from explorer.imports.trackers.run import Damaged, Run, number
from explorer.text.metrics import metrics_in

# Of an object with more fields, such as a vocabulary, only those that were asked for are read.
_MOST_FIELDS = 2000
_SPLITS = ("split", "phase", "mode", "stage")
_TABLE = "its lr changes, but not as a schedule does along a step column"

# A log's values by name. None is a missing key, and "" is an empty cell or a null.
Columns = dict[str, Sequence[Any]]


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads a tagged Python object, as Lightning saves them, as plain data."""

    def untagged(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        return self.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.add_constructor(None, _Loader.untagged)


def text_of(file: Path) -> str:
    text = file.read_text("utf-8-sig", errors="replace")
    if text.startswith("\ufffd\ufffd"):
        raise Damaged("it is not UTF-8 text. Save it as UTF-8")
    return text


def yaml_of(file: Path) -> dict[str, Any]:
    documents = [part for part in yaml.load_all(text_of(file), _Loader) if isinstance(part, dict)]
    return {name: value for document in documents for name, value in document.items()}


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
    elif is_smac(values[0]):
        run.mixed = SMAC
    elif isinstance(values[0], dict):
        _read_object(values[0], "", run)


def _read_object(record: dict[str, Any], prefix: str, run: Run) -> None:
    for key, value in record.items():
        name = prefix + key
        is_wanted = is_lr(name, run.wanted.lr) or is_result(name, run.wanted.loss)
        if isinstance(value, dict):
            _read_object(value, f"{name}.", run)
        elif isinstance(value, list) and value and isinstance(value[-1], dict):
            _read_history(value, f"{name}.", run)
        elif isinstance(value, list) and value and is_lr(name, run.wanted.lr):
            steps = record.get(_axis(record) or "")
            _log_lr(name, steps if isinstance(steps, list) else [], value, run)
        elif len(record) <= _MOST_FIELDS or is_wanted or name in run.wanted.keys:
            run.settings |= flattened({name: value})


def _read_history(entries: list[Any], prefix: str, run: Run) -> None:
    rows = [flattened(entry, prefix, null="") for entry in entries if isinstance(entry, dict)]
    _read_runs(_columns(rows), run)


def _columns(rows: Sequence[dict[str, Any]]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def read_csv(file: Path, run: Run) -> None:
    text = text_of(file)
    header, *rows = list(filter(None, csv.reader(io.StringIO(text, newline="")))) or [[]]
    # Lightning ends every row, so there an open one may have lost some of its digits.
    is_lightning = file.name == "metrics.csv" and file.with_name("hparams.yaml").exists()
    if rows and not text.endswith(("\n", "\r")) and (is_lightning or len(rows[-1]) < len(header)):
        raise Damaged("its last row is cut short")
    columns: Columns = dict(zip(map(str.strip, header), itertools.zip_longest(*rows), strict=False))
    if len(rows) == 1 or _axis(columns) or any(is_result(key, run.wanted.loss) for key in columns):
        _read_runs(columns, run)


def read_text(file: Path, run: Run) -> None:
    """What a script printed. The lines before its first step or result are its settings."""
    rows: list[dict[str, Any]] = []
    steps: dict[str, Any] = {}
    is_training = False
    for line in text_of(file).splitlines():
        row = {name: str(value) for name, value in metrics_in(line).items()}
        steps |= {name: row[name] for name in STEPS if name in row}
        if any(is_result(name, run.wanted.loss) for name in row):
            is_training, run.state = True, None
        elif line.startswith("Traceback (most recent call last)"):
            run.state = "crashed"
        elif not (is_training or steps):
            run.settings |= row
        rows += [steps | row] if row else []
    _read_log(_columns(rows), run)


def _axis(columns: dict[str, Any]) -> str | None:
    named = {last_part(name): name for name in columns}
    return next((named[step] for step in STEPS if step in named), None)


def _read_runs(columns: Columns, run: Run) -> None:
    """A file may hold a run for each seed or method in it."""
    keys = [
        name
        for name, values in columns.items()
        if (name in run.wanted.keys or SEED.fullmatch(last_part(name)))
        and last_part(name) not in STEPS
        and len(set(filter(None, values))) > 1
    ]
    labels = list(zip(*(columns[key] for key in keys), strict=True))
    if not keys or (not _axis(columns) and _lr_changes(columns, run)):
        return _read_log(columns, run)
    for index, own in enumerate(_grouped(columns, labels).values(), 1):
        run.inner.append(Run(run.wanted, f"{run.place}#{index}"))
        _read_log(own, run.inner[-1])
    return None


def _lr_changes(columns: Columns, run: Run) -> bool:
    lrs = (values for name, values in columns.items() if is_lr(name, run.wanted.lr))
    return any(len(set(map(number, values)) - {None}) > 1 for values in lrs)


def _grouped(columns: Columns, labels: Sequence[Any]) -> dict[Any, Columns]:
    rows = defaultdict(list)
    for index, label in enumerate(labels):
        rows[label].append(index)
    return {
        label: {name: [values[i] for i in own] for name, values in columns.items()}
        for label, own in rows.items()
    }


def _read_log(columns: Columns, run: Run, prefix: str = "") -> None:
    for name in columns:
        if last_part(name) in _SPLITS and len(set(columns[name])) > 1:
            rest = {other: values for other, values in columns.items() if other != name}
            for split, own in _grouped(rest, columns[name]).items():
                _read_log(own, run, f"{split}/" if split else "")
            return
    if axis := _axis(columns):
        columns = _in_order(columns, axis)
        if _restarts(columns, axis):
            run.mixed = "its steps start again"
            return
    if _lr_changes(columns, run) and (not axis or len(set(columns[axis])) == 1):
        run.mixed = _TABLE
        return
    # A last row that starts a new column, such as a test's, leaves the others empty on purpose.
    has_summary = any(values[-1] and not values[0] for values in columns.values() if values)
    for name, values in columns.items():
        steps = columns[axis] if axis else range(1, len(values) + 1)
        written = [value for value in values if value is not None]
        # A column that is full until it turns empty has met a NaN, as pandas and JSON save it.
        gap = written.index("") if "" in written and not (has_summary and values[-1] == "") else 0
        if is_lr(name, run.wanted.lr):
            _log_lr(name, steps, values, run)
        elif not gap or any(written[gap:]):
            run.log(name if last_part(name) in STEPS else prefix + name, steps, values)


def _log_lr(name: str, steps: Sequence[Any], values: Sequence[Any], run: Run) -> None:
    """The highest lr goes with the last loss only if the lrs are one run's schedule."""
    pairs = zip(map(number, steps), map(number, values), strict=False)
    known = [(step, lr) for step, lr in pairs if step is not None and lr is not None]
    is_constant = len(set(map(number, values)) - {None}) < 2
    if is_constant or is_schedule([step for step, _ in known], [lr for _, lr in known]):
        run.log(name, [*steps, *[None] * len(values)], values)
    else:
        run.mixed = _TABLE


def _in_order(columns: Columns, axis: str) -> Columns:
    """Put the oldest row first, and drop a footer, which has a word where its step would be."""
    rows = [i for i, cell in enumerate(columns[axis]) if not cell or number(cell) is not None]
    steps = [step for step in map(number, columns[axis]) if step is not None]
    if steps != sorted(steps) == steps[::-1]:
        rows.reverse()
    return {name: [values[i] for i in rows] for name, values in columns.items()}


def _restarts(columns: Columns, axis: str) -> bool:
    """Whether a log returns to its first step. Steps may be counted within each epoch."""
    epochs = columns.get("epoch", columns[axis])
    pairs = zip(map(number, epochs), map(number, columns[axis]), strict=True)
    times = [(epoch, step) for epoch, step in pairs if epoch is not None and step is not None]
    return any(later <= times[0] < earlier for earlier, later in itertools.pairwise(times))
