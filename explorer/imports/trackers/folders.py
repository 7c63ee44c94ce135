"""Walks a folder, reads each file as a part of a run, and makes a table with a row for each run."""

import csv
import importlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import yaml

from explorer.errors import InputError, suggest
from explorer.imports.names import is_named
from explorer.imports.nested import from_records
from explorer.imports.table import MAX_BYTES, Table
from explorer.imports.trackers import hugging_face, mlflow, paths, plain, ray_tune
from explorer.imports.trackers.joining import assembled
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
_TEXT_LOGS: dict[str, Reader] = dict.fromkeys((".log", ".out", ".txt"), plain.read_text)
# Files that trackers keep beside their runs, and that describe none.
_OTHER_FILES = re.compile(
    r"\..*|(multirun|meta|optimization_results)\.yaml|(.*\.index|tokenizer(_config)?|vocab|added_tokens"
    r"|special_tokens_map|generation_config|(experiment_|basic-variant-|search_gen_)state-.*)\.json"
)
# The subfolders in which Keras and `add_scalars` keep one run's splits.
_SPLIT = re.compile(r"(.*_)?(train|training|val|valid|validation|eval|test)")
# The subfolder that torch's `add_hparams` makes is named after the time.
_TIME = re.compile(r"\d{10}\.\d+")
_CHECKPOINT = re.compile(r"(?:checkpoint|ckpt|epoch|(?:global_)?step|iter)[-_=]?(\d+)(\.[a-z]+)?")
_SOUGHT = "Give the folder above the runs' JSON, YAML, logs or trackers' files, or give one file."
_EXPORT = "For a table of runs, import that file on its own, or export a CSV with a row for each."
_UNREADABLE = (
    *(Damaged, OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError),
    *(csv.Error, yaml.YAMLError),
)


def read_folder(folder: Path, wanted: Wanted) -> Table:
    # Text logs repeat what other files say, with fewer digits, so they are the last resort.
    for readers in (_READERS, _READERS | _TEXT_LOGS):
        finder = _Finder(folder, wanted, readers)
        found = _with_resumed_joined(finder.runs_in(folder))
        if any(run.has_result for run in found):
            break
    # A table of runs with no lr of its own is a summary of others.
    tables = [run for run in found if run.mixed and not (run.has_lr and run.has_result)]
    found = [run for run in found if run.has_lr or not run.mixed]
    left_out = [
        f"{part.place} ({part.mixed or 'results beside other runs'})"
        for part in (*finder.summaries, *tables)
    ]
    note = f"These are taken for no run: {listed(left_out)}. {_EXPORT}" if left_out else ""
    if not found or (note and not any(run.has_result for run in found)):
        raise InputError(f"{folder} holds no runs with a result. {note or _SOUGHT}")
    runs = [run for run in found if run.has_lr or run.has_result or run.damage or run.state]
    for run in found:
        parts = {f"path.{i}": part for i, part in enumerate(run.place.split("/"), 1)}
        run.settings |= {"path": run.place} | parts | paths.settings_in(run.place)
    table = table_of(runs or found, str(folder))
    table.notes += [note] * bool(note)
    return table


def table_of(runs: list[Run], origin: str) -> Table:
    damaged = [f"{run.place} ({run.damage})" for run in runs if run.damage]
    if damaged and len(damaged) == len(runs):
        raise InputError(f"No run of {origin} can be read: {listed(damaged)}.")
    for run in runs:
        for name in filter(
            lambda key: any(is_named(key, own) for own in run.wanted[:2]), run.disputed
        ):
            choices = sorted(setting for setting in run.settings if setting.endswith(f".{name}"))
            raise InputError(
                f"{origin}, run {run.place}: Its files give {name!r} different values. "
                + suggest("", choices)
            )
    table = from_records(origin, "run", ((run.place, run.record()) for run in runs))
    if damaged:
        table.notes.append(f"{counted(len(damaged), 'run')} cannot be read: {listed(damaged, 10)}.")
    peaks = (
        n for run in runs for n, m in run.metrics.items() if m.is_peak and n not in run.settings
    )
    table.scheduled = set(peaks)
    return table


class _Finder:
    def __init__(self, root: Path, wanted: Wanted, readers: dict[str, Reader]) -> None:
        self._root, self._wanted, self._readers = root, wanted, readers
        self.summaries: list[Run] = []
        self._seen: set[tuple[int, int]] = set()

    def runs_in(self, folder: Path) -> list[Run]:
        try:
            # Links such as W&B's `latest-run` lead to folders that have been read already.
            if (identity := (folder.stat().st_dev, folder.stat().st_ino)) in self._seen:
                return []
            self._seen.add(identity)
            entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
            files = [entry.name for entry in entries if entry.is_file()]
            folders = [entry.name for entry in entries if entry.is_dir()]
            if ray_tune.is_trial(folder, files):
                return [self._read(folder, ray_tune.read_trial)]
        except OSError as error:
            return [Run(self._wanted, self._place(folder), damage=error.strerror)]
        if mlflow.is_run(files, folders):
            return [self._read(folder, mlflow.read_run)]
        if records := [name for name in files if name.endswith(".wandb")]:
            return [self._read(folder / records[0], _optional("wandb", "read_records"), folder)]

        parts, below = list(self._parts(folder, files, folders)), []
        splits = Run(self._wanted, self._place(folder / "split events"))
        for name in folders:
            is_mlflows = "meta.yaml" in files and name in mlflow.NO_RUNS
            if not (
                name.startswith((".", "__pycache__")) or _CHECKPOINT.fullmatch(name) or is_mlflows
            ):
                found = self.runs_in(folder / name)
                if len(found) == 1 and _is_split(name, found[0]):
                    splits.absorb(found[0], prefix="" if _TIME.fullmatch(name) else f"{name}/")
                else:
                    below += found
        states = ray_tune.recorded_states(folder, files)
        for run in below if states else ():
            run.state = states.get(Path(run.place).name, run.state)
        parts += [splits] * bool(splits.values or splits.damage)
        return assembled(self._place(folder), parts, below, self.summaries)

    def _parts(self, folder: Path, files: list[str], folders: list[str]) -> Iterator[Run]:
        if ".hydra" in folders:
            yield self._read(folder / ".hydra/config.yaml", plain.read_yaml)
        if state := _latest_state(folder, files, folders):
            yield self._read(state, hugging_face.read_state)
        yield from self._events(folder, [name for name in files if ".tfevents." in name])
        for name in files:
            reader = (
                None
                if _CHECKPOINT.fullmatch(name)
                else self._readers.get(Path(name).suffix.lower())
            )
            if reader and name != "trainer_state.json" and not _OTHER_FILES.fullmatch(name):
                is_state = name.startswith("trainer_state")
                part = self._read(folder / name, hugging_face.read_state if is_state else reader)
                if part.inner and not part.damage:
                    yield from (run.inheriting(part) for run in part.inner)
                elif part.damage or part.mixed or part.values or (part.state and part.has_lr):
                    yield part

    def _events(self, folder: Path, names: list[str]) -> list[Run]:
        """The names start with their times. A later file resumes a run, unless it starts again."""
        runs: list[Run] = []
        for name in names:
            later = self._read(folder / name, _optional("tensorboard", "read_events"))
            if not runs or later.restarts(runs[-1]):
                runs.append(later)
            else:
                runs[-1].resume(later)
        for index, run in enumerate(runs, 1):
            run.place = self._place(folder / (f"{index} events" if runs[1:] else "events"))
        return runs

    def _read(self, path: Path, reader: Reader, place: Path | None = None) -> Run:
        return _fill(Run(self._wanted, self._place(place or path)), path, reader)

    def _place(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()


def _fill(run: Run, path: Path, reader: Reader) -> Run:
    try:
        if path.suffix in _READERS | _TEXT_LOGS and path.stat().st_size > MAX_BYTES:
            raise Damaged(f"it is over the limit of {MAX_BYTES:,} bytes")
        reader(path, run)
        run.mixed = run.mixed and f"{path.name}: {run.mixed}"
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
    steps = {int(match[1]): match[0] for name in folders if (match := _CHECKPOINT.fullmatch(name))}
    states = (folder / steps[step] / "trainer_state.json" for step in sorted(steps, reverse=True))
    return next((file for file in states if file.is_file()), None)


def _is_split(name: str, found: Run) -> bool:
    """Whether a subfolder holds some of its parent's metrics, and is no run of its own."""
    return bool(_TIME.fullmatch(name) or (_SPLIT.fullmatch(name) and not found.settings))


def _with_resumed_joined(runs: list[Run]) -> list[Run]:
    firsts: dict[object, Run] = {}
    # W&B names a folder after its mode and then its time.
    for run in sorted(runs, key=lambda run: run.place.replace("offline-run-", "run-")):
        if (first := firsts.setdefault(run.identity or run, run)) is not run:
            first.resume(run)
    return list(firsts.values())
