"""The files that scripts, Lightning and Hydra write: settings as JSON or YAML, and logs."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from explorer.imports.logs import is_schedule
from explorer.imports.names import SEED, STEPS, is_lr, is_result, last_part
from explorer.imports.nested import flattened, json_values
from explorer.imports.trackers.run import Damaged, Run, number
from explorer.text.metrics import metrics_in

# Of an object with more fields, such as a vocabulary, only those that were asked for are read.
_MOST_FIELDS = 2000
_SPLITS = ("split", "phase", "mode", "stage")
_ENDINGS = {
    "crashed": r"^Traceback \(most recent call last\)",
    "killed": r"\*\*\* .* CANCELLED AT|^Killed$|^KeyboardInterrupt",
}
_TABLE = "its lr changes, and no step column shows a schedule"

# One entry of a log. An empty cell or a null is "".
Row = dict[str, Any]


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
        elif re.search(r"(^|\.)\d+\.$", prefix) and is_lr(name, None) and not run.wanted.lr:
            run.mixed = "it has an lr in each of its numbered entries"
        elif len(record) <= _MOST_FIELDS or is_wanted or name in run.wanted.keys:
            run.settings |= flattened({name: value})


def _read_history(entries: list[Any], prefix: str, run: Run) -> None:
    _read_runs([flattened(row, prefix, null="") for row in entries if isinstance(row, dict)], run)


def read_csv(file: Path, run: Run) -> None:
    text = text_of(file)
    header, *rows = list(filter(None, csv.reader(io.StringIO(text, newline="")))) or [[]]
    # Lightning ends every row, so there an open one may have lost some of its digits.
    is_lightning = file.name == "metrics.csv" and file.with_name("hparams.yaml").exists()
    if rows and not text.endswith(("\n", "\r")) and (is_lightning or len(rows[-1]) < len(header)):
        raise Damaged("its last row is cut short")
    names = [name.strip() for name in header]
    if len(rows) == 1 or _axis(names) or any(is_result(name, run.wanted.loss) for name in names):
        _read_runs([dict(zip(names, row, strict=False)) for row in rows], run)


def read_text(file: Path, run: Run) -> None:
    """What a script printed. The lines before its first step or result are its settings."""
    rows: list[Row] = []
    steps: Row = {}
    has_begun = False
    for line in text_of(file).splitlines():
        row = {name: str(value) for name, value in metrics_in(line).items()}
        steps |= {name: row[name] for name in STEPS if name in row}
        # A script may count `iter` on some lines, and the same steps as `step` on others.
        if "step" in steps and (
            counts := [row[name] for name in ("iter", "iteration") if name in row]
        ):
            steps["step"] = max(steps["step"], *counts, key=float)
        if ending := next(
            (state for state, form in _ENDINGS.items() if re.search(form, line)), None
        ):
            run.state = ending
        elif any(is_result(name, run.wanted.loss) for name in row):
            run.state, has_begun = None, True
        elif not (has_begun or steps):
            run.settings |= row
        elif any(_is_set_anew(run, name, value) for name, value in row.items()):
            run.state = "mixed"
            break
        rows += [steps | row] if row else []
    _read_log(rows, run)


def _is_set_anew(run: Run, name: str, value: str) -> bool:
    """A schedule stays below the lr that was set, and a restart repeats that lr."""
    if not is_lr(name, run.wanted.lr) or name not in run.settings:
        return False
    change = float(value) / (float(run.settings[name]) or 1) - 1
    return (abs(change) if run.state else change) > 0.01


def _axis(names: Iterable[str]) -> str | None:
    named = {last_part(name): name for name in names}
    return next((named[step] for step in STEPS if step in named), None)


def _varying(rows: list[Row]) -> list[str]:
    pairs = dict.fromkeys(pair for row in rows for pair in row.items() if pair[1])
    return [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]


def _read_runs(rows: list[Row], run: Run) -> None:
    """A file may hold a run for each seed or method in it."""
    varying = _varying(rows)
    keys = [name for name in varying if name in run.wanted.keys or SEED.fullmatch(last_part(name))]
    keys = [name for name in keys if last_part(name) not in STEPS]
    if not keys or (not _axis(varying) and any(is_lr(name, run.wanted.lr) for name in varying)):
        return _read_log(rows, run)
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(map(row.get, keys))].append(row)
    for index, own in enumerate(groups.values(), 1):
        run.inner.append(Run(run.wanted, f"{run.place}#{index}"))
        _read_log(own, run.inner[-1])
    return None


def _read_log(rows: list[Row], run: Run) -> None:
    varying, axis = _varying(rows), _axis({name for row in rows for name in row}) or ""
    # A footer such as a mean has a word where its step would be.
    rows = [row for row in rows if not row.get(axis) or number(row[axis]) is not None]
    if not _axis(varying) and any(is_lr(name, run.wanted.lr) for name in varying):
        run.mixed = _TABLE
        return
    split = next((name for name in varying if last_part(name) in _SPLITS), "")
    for label in dict.fromkeys(row.get(split) for row in rows):
        own = [row for row in rows if row.get(split) == label]
        if _goes_back(own, axis):
            run.mixed = "its steps start again, or run backwards"
        else:
            _log_columns(own, axis, f"{label}/" if label else "", run)


def _log_columns(rows: list[Row], axis: str, prefix: str, run: Run) -> None:
    steps = [row.get(axis) if axis else index for index, row in enumerate(rows, 1)]
    # A last row that starts a new column, such as a test's, leaves the others empty on purpose.
    has_summary = any(value and not rows[0].get(name) for name, value in rows[-1].items())
    for name in dict.fromkeys(name for row in rows for name in row):
        values, written = (
            [row.get(name) for row in rows],
            [row[name] for row in rows if name in row],
        )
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


def _goes_back(rows: list[Row], axis: str) -> bool:
    """Whether a log falls back to its first step. Steps may be counted within each epoch."""
    times = [(number(row.get("epoch", row.get(axis))), number(row.get(axis))) for row in rows]
    times = [time for time in times if None not in time]
    return any(later <= times[0] and later < earlier for earlier, later in pairwise(times))
