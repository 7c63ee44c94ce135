"""Finds the runs in a folder, and makes a table with a row for each.

Each file is read as a part of a run. The parts in and below a folder are one run if they agree.
If they give a setting or a metric different values, they are different runs.
"""

import csv
import importlib
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import yaml

from explorer.errors import InputError
from explorer.imports.names import STEPS
from explorer.imports.nested import from_records
from explorer.imports.table import MAX_BYTES, Table
from explorer.imports.trackers import hugging_face, mlflow, plain, ray_tune
from explorer.imports.trackers.run import Damaged, Run, Wanted
from explorer.text.words import counted, listed

Reader = Callable[[Path, Run], None]

_READERS: dict[str, Reader] = {
    ".json": plain.read_json,
    ".jsonl": plain.read_json,
    ".ndjson": plain.read_json,
    ".yaml": plain.read_yaml,
    ".yml": plain.read_yaml,
    ".csv": plain.read_csv,
}
# Files that trackers keep beside their runs, and that describe none.
_OTHER_FILES = re.compile(
    r"\..*|(multirun|meta|optimization_results)\.yaml|.*\.index\.json|(tokenizer|vocab|added_tokens"
    r"|special_tokens|generation_config|experiment_state-|basic-variant-state|search_gen_state).*"
)
# The subfolders in which Keras and `add_scalars` keep one run's splits.
_SPLIT = re.compile(r"(.*_)?(train|training|val|valid|validation|eval|test)")
# The subfolder that torch's `add_hparams` makes is named after the time.
_TIME = re.compile(r"\d{10}\.\d+")
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_IN_PATH = re.compile(
    r"(?<![^\W_])(learning_rate|[a-z]+)[=_-]?(\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?![^\W_]|[._]\d)", re.I
)
_UNREADABLE = (
    *(Damaged, OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError),
    *(csv.Error, yaml.YAMLError),
)


def read_folder(folder: Path, wanted: Wanted) -> Table:
    runs = _Finder(folder, wanted).runs_in(folder)
    if not runs:
        raise InputError(
            f"{folder} holds no runs. Explorer looks for JSON, YAML, CSV logs, and the files of "
            "TensorBoard, MLflow, W&B and Ray Tune. Give the folder above the runs, or one file."
        )
    _add_paths(runs)
    return table_of(runs, str(folder))


def table_of(runs: list[Run], origin: str) -> Table:
    damaged = [f"{run.place} ({run.damage})" for run in runs if run.damage]
    if damaged and len(damaged) == len(runs):
        raise InputError(f"No run of {origin} can be read: {listed(damaged)}.")
    table = from_records(origin, "run", ((run.place, run.record()) for run in runs))
    if damaged:
        table.notes.append(f"{counted(len(damaged), 'run')} cannot be read: {listed(damaged, 10)}.")
    peaks = (n for it in runs for n, m in it.metrics.items() if m.is_peak and n not in it.settings)
    table.scheduled = set(peaks)
    return table


class _Finder:
    def __init__(self, root: Path, wanted: Wanted) -> None:
        self._root, self._wanted = root, wanted
        self._seen: set[tuple[int, int]] = set()

    def runs_in(self, folder: Path) -> list[Run]:
        try:
            # Links such as W&B's `latest-run` lead to folders that have been read already.
            if (identity := (folder.stat().st_dev, folder.stat().st_ino)) in self._seen:
                return []
            self._seen.add(identity)
            entries = sorted(os.scandir(folder), key=lambda it: (it.is_symlink(), it.name))
            files = [it.name for it in entries if it.is_file()]
            folders = [it.name for it in entries if it.is_dir()]
            if ray_tune.is_trial(folder, files):
                return [self._read(folder, ray_tune.read_trial)]
        except OSError as error:
            return [Run(self._wanted, self._place(folder), damage=error.strerror)]
        if mlflow.is_run(files, folders):
            return [self._read(folder, mlflow.read_run)]
        if records := [name for name in files if name.endswith(".wandb")]:
            return [self._read(folder / records[0], _optional("wandb", "read_records"), folder)]

        parts = list(self._parts(folder, files, folders))
        splits, below = [], []
        for name in folders:
            if not (name.startswith(".") or _CHECKPOINT.fullmatch(name) or name == "__pycache__"):
                found = self.runs_in(folder / name)
                if len(found) == 1 and _is_split(name, found[0]):
                    splits.append((name, found[0]))
                else:
                    below += found
        states = ray_tune.recorded_states(folder, files)
        for run in below if states else ():
            run.state = states.get(Path(run.place).name, run.state)
        if _are_separate_runs(parts):
            return [part for part in parts if part.has_lr or part.damage] + below
        if not parts and not splits:
            return below
        own = _joined(parts, Run(self._wanted, self._place(folder)))
        for name, split in splits:
            own.absorb(split, prefix="" if _TIME.fullmatch(name) else f"{name}/")
        return _with_those_below(own, below, is_job=".hydra" in folders)

    def _parts(self, folder: Path, files: list[str], folders: list[str]) -> Iterator[Run]:
        if ".hydra" in folders:
            yield self._read(folder / ".hydra/config.yaml", plain.read_yaml)
        if state := _latest_state(folder, files, folders):
            yield self._read(state, hugging_face.read_state)
        # A run that was resumed has several event files, whose names start with their times.
        if events := [name for name in files if ".tfevents." in name]:
            part = Run(self._wanted, self._place(folder / "events"))
            for name in events:
                _fill(part, folder / name, _optional("tensorboard", "read_events"))
            yield part
        for name in files:
            reader = _READERS.get(Path(name).suffix.lower())
            if reader and name != "trainer_state.json" and not _OTHER_FILES.fullmatch(name):
                part = self._read(folder / name, reader)
                if part.damage or part.values:
                    part.settings |= _in_path(Path(name).stem)
                    yield part

    def _read(self, path: Path, reader: Reader, place: Path | None = None) -> Run:
        return _fill(Run(self._wanted, self._place(place or path)), path, reader)

    def _place(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()


def _fill(run: Run, path: Path, reader: Reader) -> Run:
    try:
        if path.suffix in _READERS and path.stat().st_size > MAX_BYTES:
            raise Damaged(f"it is over the limit of {MAX_BYTES:,} bytes")
        reader(path, run)
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0].partition(". Correct")[0]
        cause = f"it lacks {cause}" if isinstance(error, KeyError) else cause
        run.damage = cause if path.name in cause else f"{path.name}: {cause}"
    return run


def _optional(module: str, function: str) -> Reader:
    try:
        reader: Reader = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    except ImportError as error:
        needed = "tensorboard google-crc32c" if module == "tensorboard" else module
        raise InputError(
            f"This folder has {module}'s files, and {error.name} is needed to read them. Run "
            f"`pip install {needed}`, or install Explorer with its extra [{module}]."
        ) from None
    return reader


def _latest_state(folder: Path, files: Collection[str], folders: list[str]) -> Path | None:
    """The Trainer's state is in each checkpoint, and at the top if the script saved it there."""
    if "trainer_state.json" in files:
        return folder / "trainer_state.json"
    steps = {int(it[1]): it[0] for name in folders if (it := _CHECKPOINT.fullmatch(name))}
    states = (folder / steps[step] / "trainer_state.json" for step in sorted(steps, reverse=True))
    return next((file for file in states if file.is_file()), None)


def _is_split(name: str, found: Run) -> bool:
    """Whether a subfolder holds some of its parent's metrics, and is no run of its own."""
    return bool(_TIME.fullmatch(name) or (_SPLIT.fullmatch(name) and not found.settings))


def _are_separate_runs(parts: list[Run]) -> bool:
    """Whether a folder has a file for each run: files that are alike, and each have an lr."""
    with_lr = [part for part in parts if part.has_lr and not part.damage]
    if not with_lr:
        return False
    first = with_lr[0]

    def is_another(part: Run) -> bool:
        if part.damage:
            return re.sub(r"[\d.e-]", "", part.place) == re.sub(r"[\d.e-]", "", first.place)
        own, other = part.values.keys(), first.values.keys()
        is_alike = part.has_lr and 2 * len(own & other) >= len(own | other)
        return is_alike and bool(set(part.conflicts(first)) - set(STEPS))

    return any(is_another(part) for part in parts if part is not first)


def _joined(parts: list[Run], run: Run) -> Run:
    """Join one run's files. A name on which they disagree gets its file's name in front."""
    disputed = set()
    for part in parts:
        disputed |= set(run.conflicts(part))
        run.absorb(part)
    for name in disputed - set(STEPS):
        run.settings.pop(name, None)
        run.metrics.pop(name, None)
        for part in (it for it in parts if name in it.values):
            run.settings[f"{Path(part.place).stem}.{name}"] = part.values[name]
    return run


def _with_those_below(own: Run, below: list[Run], is_job: bool) -> list[Run]:
    """A folder and the runs found below it are one run, unless they disagree."""
    whole = Run(own.wanted, own.place)
    for run in (own, *below):
        if set(whole.conflicts(run)) - {*STEPS, "_runtime", "_timestamp"}:
            break
        whole.absorb(run)
    else:
        return [whole]
    for run in below if is_job else ():  # a Hydra job may train several times
        run.settings = own.settings | run.settings
    # Files above several runs are a summary of them, or a template for them.
    return below if is_job or len(below) > 1 else [own, *below]


def _in_path(text: str) -> dict[str, str]:
    return {f"path.{name}": value for name, value in _IN_PATH.findall(text)}


def _add_paths(runs: list[Run]) -> None:
    """Give each run its path, the path's parts, and the settings that most paths spell out."""
    found = [_in_path(re.sub(r"\.[a-z]+$", "", run.place)) for run in runs]
    counts = Counter(name for own in found for name in own)
    for run, own in zip(runs, found, strict=True):
        parts = {f"path.{i}": part for i, part in enumerate(run.place.split("/"), 1)}
        common = {name: it for name, it in own.items() if 2 * counts[name] >= len(runs)}
        run.settings = run.settings | {"path": run.place} | parts | common
