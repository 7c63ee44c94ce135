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

from explorer.imports.names import SEED, STEPS, is_lr, is_result, last_part
from explorer.imports.nested import flattened, json_values
from explorer.imports.trackers.run import Damaged, Run, number

# A file with more fields than this, such as a vocabulary, does not describe a run.
_MOST_FIELDS = 2000
_SPLITS = ("split", "phase", "mode", "stage")
_SEVERAL = "its steps start again or stand still, so it may hold several runs. Import it on its own"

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
        if run.has_lr and run.has_result:
            raise Damaged(f"it has over {_MOST_FIELDS:,} fields")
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
    rows = [flattened(entry, prefix, null="") for entry in entries if isinstance(entry, dict)]
    names = list(dict.fromkeys(name for row in rows for name in row))[:_MOST_FIELDS]
    columns: Columns = {name: [row.get(name) for row in rows] for name in names}
    is_table = (
        not prefix and _axis(columns) is None and any(is_lr(name, run.wanted.lr) for name in names)
    )
    _read_runs(columns, run, is_table)


def read_csv(file: Path, run: Run) -> None:
    text = text_of(file)
    header, *rows = list(filter(None, csv.reader(io.StringIO(text, newline="")))) or [[]]
    if rows and not text.endswith(("\n", "\r")):
        # Lightning ends every row, so there an open one may have lost some of its digits.
        is_cut = len(rows[-1]) < len(header) or file.with_name("hparams.yaml").exists()
        if is_cut:
            raise Damaged("its last row is cut short")
    columns: Columns = dict(zip(map(str.strip, header), itertools.zip_longest(*rows), strict=False))
    # With no step, many rows that each have an lr are a table of runs, and no run's own file.
    has_lr = any(is_lr(column, run.wanted.lr) for column in columns)
    is_log = not has_lr and any(is_result(column, run.wanted.loss) for column in columns)
    if len(rows) == 1 or is_log or _axis(columns):
        _read_runs(columns, run, is_table=False)


def _axis(columns: Columns) -> str | None:
    named = {last_part(name): name for name in columns}
    return next((named[step] for step in STEPS if step in named), None)


def _read_runs(columns: Columns, run: Run, is_table: bool) -> None:
    """A file may hold several runs: one in each row, or one for each seed or method in it."""
    count = max(map(len, columns.values()), default=0)
    keys = [
        column
        for column in columns
        if column in run.wanted.keys or SEED.fullmatch(last_part(column))
    ]
    keys = [
        key
        for key in keys
        if last_part(key) not in STEPS and len(set(filter(None, columns[key]))) > 1
    ]
    if not keys and not (is_table and count > 1):
        return _read_log(columns, run)
    labels = range(count) if is_table else list(zip(*(columns[key] for key in keys), strict=True))
    for index, own in enumerate(_grouped(columns, labels).values(), 1):
        run.inner.append(Run(run.wanted, f"{run.place}#{index}"))
        _read_log(own, run.inner[-1])
    return None


def _grouped(columns: Columns, labels: Sequence[Any]) -> dict[Any, Columns]:
    rows = defaultdict(list)
    for index, label in enumerate(labels):
        rows[label].append(index)
    return {
        label: {name: [values[i] for i in own] for name, values in columns.items()}
        for label, own in rows.items()
    }


def _read_log(columns: Columns, run: Run, prefix: str = "") -> None:
    for name in (
        column
        for column in columns
        if last_part(column) in _SPLITS and len(set(columns[column])) > 1
    ):
        rest = {other: values for other, values in columns.items() if other != name}
        for split, own in _grouped(rest, columns[name]).items():
            _read_log(own, run, f"{split}/" if split else "")
        return
    steps = _ordered_steps(columns)
    # A last row that starts a new column, such as a test's, leaves the others empty on purpose.
    has_summary = any(values[-1] and not values[0] for values in columns.values() if values)
    for name, values in columns.items() if steps else ():
        written = [value for value in values if value is not None] if not values[-1] else []
        # A column that is full until it turns empty has met a NaN, as pandas and JSON save it.
        is_excused = has_summary and values[-1] is not None
        gap = written.index("") if written and written[-1] == "" and not is_excused else 0
        if gap and not any(written[gap:]):
            continue
        is_shared = last_part(name) in STEPS or is_lr(name, run.wanted.lr)
        run.log(name if is_shared else prefix + name, steps, values)
        if len(set(steps)) == 1 and is_shared and name in run.metrics and run.metrics[name].is_peak:
            raise Damaged(_SEVERAL)


def _ordered_steps(columns: Columns) -> Sequence[Any]:
    """Put the rows in the order in which they were logged, and return their steps."""
    if (axis := _axis(columns)) is None:
        return range(1, max(map(len, columns.values()), default=0) + 1)
    steps = [number(cell) for cell in columns[axis]]
    # A footer such as a mean has a word where its step would be.
    rows = [i for i, cell in enumerate(columns[axis]) if not cell or steps[i] is not None]
    known = [step for step in steps if step is not None]
    if known != sorted(known) == known[::-1]:
        rows.reverse()
    elif any(later <= known[0] < earlier for earlier, later in itertools.pairwise(known)):
        raise Damaged(_SEVERAL)
    if rows != list(range(len(steps))):
        columns |= {name: [values[i] for i in rows] for name, values in columns.items()}
    return columns[axis]
