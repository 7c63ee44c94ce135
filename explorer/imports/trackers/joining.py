"""Decides which files and subfolders are one run, and which are several.

The parts in and below a folder are one run if they agree. Settings that lie above several runs
belong to each of them, and results that lie above several runs are a summary of them.
"""

import re
from pathlib import PurePosixPath

from explorer.imports.names import STEPS, is_lr
from explorer.imports.trackers import paths
from explorer.imports.trackers.run import Run, number

_CLOCKS = {*STEPS, "_runtime", "_timestamp"}
_SAVED_MODEL = re.compile(r"(best|last|final)([_-](model|checkpoint|ckpt))?")


def assembled(place: Run, files: list[Run], below: list[Run], summaries: list[str]) -> list[Run]:
    """The runs of the folder `place`. Results that are left out are added to `summaries`."""
    saved = [run for run in (*files, *below) if _is_checkpoint(run)]
    files, below = ([run for run in own if not _is_checkpoint(run)] for own in (files, below))
    if saved and not any(file.has_result for file in files):
        files.append(_as_log(saved, place.place))
    if separate := _separate_runs(files):
        return separate + below
    if not files:
        return below
    own = _joined(files, place)
    if own.has_result:
        below = [run for run in below if not _SAVED_MODEL.fullmatch(PurePosixPath(run.place).name)]
    if whole := _if_agreeing(own, below):
        return [whole]
    if not own.has_result:
        return [run.inheriting(own) for run in below] + [own] * bool(own.damage)
    if own.has_lr and not any(run.has_lr for run in below):
        summaries += [run.place for run in below if run.has_result]
        return [own]
    if len(below) > 1:
        summaries += [file.place for file in files if file.has_result]
        return below
    return [own, *below]


def _is_checkpoint(part: Run) -> bool:
    return part.is_checkpoint or paths.checkpoint_step(part.place) is not None


def _as_log(saved: list[Run], place: str) -> Run:
    saved = sorted(saved, key=lambda run: paths.checkpoint_step(run.place) or 0)
    log = Run(saved[0].wanted, place, state=saved[-1].state, damage=saved[-1].damage)
    log.log_rows([(paths.checkpoint_step(run.place), run.values) for run in saved])
    log.is_checkpoint = bool(re.search("(checkpoints?|ckpts?)$", place))
    return log


def _separate_runs(files: list[Run]) -> list[Run]:
    """If a folder has a file for each run, return those, each with the files that belong to it."""
    sound = [file for file in files if not file.damage]
    heads = [run for run in sound if run.has_result] or [run for run in sound if run.has_lr]
    kinds = {paths.pattern(head.place) for head in heads}
    # A file like the others that has no result, or cannot be read, is a run that went wrong.
    heads = [file for file in files if paths.pattern(file.place) in kinds]
    if len(kinds) == len(heads) and not any(_are_two(heads[0], head) for head in heads[1:]):
        return []
    owners = {paths.owner(head.place): head for head in heads}
    shared, strays = Run(heads[0].wanted), []
    for part in (file for file in files if paths.pattern(file.place) not in kinds):
        if (name := paths.owner(part.place)) and name in owners:
            owners[name].absorb(part)
        elif name and (part.damage or part.has_lr):
            strays.append(part)
        else:
            shared.absorb(part)
    return [head.inheriting(shared) for head in heads] + strays


def _are_two(a: Run, b: Run) -> bool:
    """Files such as best.json and last.json differ in their results alone."""
    spelled = paths.settings_in(a.place) != paths.settings_in(b.place)
    return spelled or any(
        is_lr(name, a.wanted.lr)
        or name in a.wanted.keys
        or (a.has_lr and number(a.values[name]) is None)
        for name in a.conflicts(b)
    )


def _joined(files: list[Run], run: Run) -> Run:
    """Join one run's files. A result that several give is also named after each file."""
    # A file that cannot be read matters unless the others give both the lr and the result.
    sound = [file for file in files if not file.damage]
    is_complete = any(run.has_lr for run in sound) and any(run.has_result for run in sound)
    disputed = set()
    for part in files:
        if not (part.damage and is_complete and not part.is_log):
            disputed |= set(run.conflicts(part)) - _CLOCKS
            run.absorb(part)
    run.is_checkpoint = all(file.is_checkpoint for file in files)
    for name in {name for run in sound for name in run.values} if sound[1:] else ():
        givers = [run for run in sound if name in run.values]
        if givers[1:] and name not in _CLOCKS:
            for part in givers:
                run.settings[f"{PurePosixPath(part.place).stem}.{name}"] = str(part.values[name])
    run.disputed |= disputed
    return run


def _if_agreeing(own: Run, below: list[Run]) -> Run | None:
    whole, spelled = Run(own.wanted, own.place, is_checkpoint=own.is_checkpoint), dict[str, str]()
    for run in (own, *below):
        named = {
            n: value
            for n, value in paths.settings_in(run.place).items()
            if re.search("lr|rate|seed", n)
        }
        if set(whole.conflicts(run)) - _CLOCKS or spelled | named != named | spelled:
            return None
        whole.absorb(run)
        spelled |= named
    return whole
