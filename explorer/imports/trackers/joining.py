"""Decides which files and subfolders are one run, and which are several.

The parts in and below a folder are one run if they agree. Settings that lie above several runs
belong to each of them, and results that lie above several runs are a summary of them.
"""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from explorer.imports.names import STEPS, is_lr
from explorer.imports.trackers import paths
from explorer.imports.trackers.run import Run, number

_CLOCKS = {*STEPS, "_runtime", "_timestamp"}
_SAVED_MODEL = re.compile(r"(best|last|final)([_-](model|checkpoint|ckpt))?")


def assembled(place: str, files: list[Run], below: list[Run], summaries: list[Run]) -> list[Run]:
    """The runs of the folder `place`. Results that are left out are added to `summaries`."""
    if not files:
        return below
    if separate := _separate_runs(files):
        return separate + below
    own = _joined(files, place)
    if own.has_result:
        below = [run for run in below if not _SAVED_MODEL.fullmatch(PurePosixPath(run.place).name)]
    if whole := _if_agreeing(own, below):
        return [whole]
    if own.has_result and own.has_lr and not any(run.has_lr for run in below):
        summaries += [run for run in below if run.has_result]
        return [own]
    if own.has_result and len(below) == 1:
        return [own, *below]
    summaries += [file for file in files if file.has_result or file.mixed]
    if own.has_result:
        return below
    return [run.inheriting(own) for run in below] + [own] * bool(own.damage)


def _separate_runs(files: list[Run]) -> list[Run]:
    """If a folder has a file for each run, return those, each with the files that belong to it."""
    heads = [file for file in files if file.has_result] or [file for file in files if file.has_lr]
    if not any(_are_two(heads[0], head) for head in heads[1:]):
        return []
    owned: dict[str, list[Run]] = defaultdict(list)
    shared = Run(heads[0].wanted, str(PurePosixPath(heads[0].place).parent))
    for file in files:
        owned[paths.owner(file.place)].append(file)
    runs = []
    for name, own in owned.items():
        run = _joined(own, next((file for file in own if file.has_result), own[0]).place)
        # A named or numbered file with no result is a run that went wrong.
        went_wrong = name and (run.has_lr or run.damage or paths.numbers_in(name))
        if run.has_result or run.mixed or went_wrong:
            runs.append(run)
        else:
            shared.absorb(run)
    return [run.inheriting(shared) for run in runs]


def _are_two(a: Run, b: Run) -> bool:
    """Files such as best.json and last.json differ in their results alone."""
    if paths.owner(a.place) == paths.owner(b.place):
        return False
    return paths.numbers_in(a.place) != paths.numbers_in(b.place) or any(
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
            run.disputed |= set(run.conflicts(file)) - _CLOCKS
            run.absorb(file)
            for name, value in file.values.items():
                givers[name].append((f"{PurePosixPath(file.place).stem}.{name}", str(value)))
    for name, given in givers.items():
        run.settings |= dict(given) if given[1:] and name not in _CLOCKS else {}
    return run


def _if_agreeing(own: Run, below: list[Run]) -> Run | None:
    whole, spelled = Run(own.wanted, own.place), dict[str, str]()
    for run in (own, *below):
        found = paths.settings_in(run.place)
        named = {name: value for name, value in found.items() if re.search("lr|rate|seed", name)}
        if set(whole.conflicts(run)) - _CLOCKS or spelled | named != named | spelled:
            return None
        whole.absorb(run)
        spelled |= named
    return whole
