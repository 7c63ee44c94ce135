"""Decides which files and subfolders are one run, and which are several.

The parts in and below a folder are one run if they agree. Settings that lie above several runs
belong to each of them, and results that lie above several runs are a summary of them.
"""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from explorer.imports.names import is_lr
from explorer.imports.trackers.paths import settings_in
from explorer.imports.trackers.run import Run, number


def assembled(place: str, files: list[Run], below: list[Run], summaries: list[Run]) -> list[Run]:
    """The runs of the folder `place`. Results that are left out are added to `summaries`."""
    if not files:
        return below
    heads = [file for file in files if file.has_result] or [file for file in files if file.has_lr]
    if any(_are_two(heads[0], head) for head in heads[1:]):
        runs = [file for file in files if file in heads or _went_wrong(file)]
        rest = [file for file in files if file not in runs]
        summaries += [file for file in rest if file.mixed]
        return [run.inheriting(_joined(rest, place)) if rest else run for run in runs] + below
    own = _joined(files, place)
    if whole := _if_agreeing(own, below):
        return [whole]
    # Below a run, results with no lr are its evaluations, and settings are its saved models.
    if own.has_result and not any(
        run.has_result and (run.has_lr or not own.has_lr) for run in below
    ):
        summaries += [run for run in below if run.has_result]
        return [own]
    if own.has_result and len(below) == 1:
        return [own, *below]
    summaries += [file for file in files if file.has_result or file.mixed]
    if own.has_result:
        return below
    return [run.inheriting(own) for run in below] + [own] * bool(own.damage)


def _went_wrong(file: Run) -> bool:
    """Where each run has a file, whether one with no result is a run, and not shared settings."""
    has_own_lr = any(is_lr(name, file.wanted.lr) for name in file.values)
    is_settings = re.search("config|args|params", PurePosixPath(file.place).name)
    return bool(file.damage or _numbers(file) or (has_own_lr and not is_settings))


def _numbers(file: Run) -> list[str]:
    return re.findall(r"\d+", PurePosixPath(file.place).name)


def _are_two(a: Run, b: Run) -> bool:
    """Files such as best.json and last.json differ in their results alone."""
    return _numbers(a) != _numbers(b) or any(
        is_lr(name, a.wanted.lr)
        or name in a.wanted.keys
        or (a.has_lr and number(a.values[name]) is None)
        for name in a.conflicts(b)
    )


def _joined(files: list[Run], place: str) -> Run:
    """Join one run's files. A value that several give is also named after each file."""
    run, sound = Run(files[0].wanted, place), [file for file in files if not file.damage]
    # A file that cannot be read matters unless the others give both the lr and the result.
    is_complete = any(file.has_lr for file in sound) and any(file.has_result for file in sound)
    givers = defaultdict(list)
    for file in files:
        if not (file.damage and is_complete and not file.is_log):
            run.disputed |= set(run.conflicts(file))
            run.absorb(file)
            for name, value in file.values.items():
                givers[name].append((f"{PurePosixPath(file.place).stem}.{name}", str(value)))
    run.settings |= dict(pair for given in givers.values() if given[1:] for pair in given)
    return run


def _if_agreeing(own: Run, below: list[Run]) -> Run | None:
    whole, spelled = Run(own.wanted, own.place), dict[str, str]()
    for run in (own, *below):
        found = settings_in(run.place)
        named = {name: value for name, value in found.items() if re.search("lr|rate|seed", name)}
        if whole.conflicts(run) or spelled | named != named | spelled:
            return None
        whole.absorb(run)
        spelled |= named
    return whole
