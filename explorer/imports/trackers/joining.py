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
    saved = [it for it in (*files, *below) if _is_checkpoint(it)]
    files, below = ([it for it in own if not _is_checkpoint(it)] for own in (files, below))
    if saved and not any(it.has_result for it in files):
        files.append(_as_log(saved, place.place))
    if separate := _separate_runs(files):
        return separate + below
    if not files:
        return below
    own = _joined(files, place)
    if own.has_result:
        below = [it for it in below if not _SAVED_MODEL.fullmatch(PurePosixPath(it.place).name)]
    if whole := _if_agreeing(own, below):
        return [whole]
    if not own.has_result:
        return [it.inheriting(own) for it in below] + [own] * bool(own.damage)
    if own.has_lr and not any(it.has_lr for it in below):
        summaries += [it.place for it in below if it.has_result]
        return [own]
    if len(below) > 1:
        summaries += [it.place for it in files if it.has_result]
        return below
    return [own, *below]


def _is_checkpoint(part: Run) -> bool:
    return part.is_checkpoint or paths.checkpoint_step(part.place) is not None


def _as_log(saved: list[Run], place: str) -> Run:
    saved = sorted(saved, key=lambda it: paths.checkpoint_step(it.place) or 0)
    log = Run(saved[0].wanted, place, state=saved[-1].state, damage=saved[-1].damage)
    log.log_rows([(paths.checkpoint_step(it.place), it.values) for it in saved])
    log.is_checkpoint = bool(re.search("(checkpoints?|ckpts?)$", place))
    return log


def _separate_runs(files: list[Run]) -> list[Run]:
    """If a folder has a file for each run, return those, each with the files that belong to it."""
    sound = [it for it in files if not it.damage]
    heads = [it for it in sound if it.has_result] or [it for it in sound if it.has_lr]
    kinds = {paths.pattern(it.place) for it in heads}
    # A file like the others that has no result, or cannot be read, is a run that went wrong.
    heads = [it for it in files if paths.pattern(it.place) in kinds]
    if len(kinds) == len(heads) and not any(_are_two(heads[0], it) for it in heads[1:]):
        return []
    owners = {paths.owner(it.place): it for it in heads}
    shared, strays = Run(heads[0].wanted), []
    for part in (it for it in files if paths.pattern(it.place) not in kinds):
        if (name := paths.owner(part.place)) and name in owners:
            owners[name].absorb(part)
        elif name and (part.damage or part.has_lr):
            strays.append(part)
        else:
            shared.absorb(part)
    return [it.inheriting(shared) for it in heads] + strays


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
    sound = [it for it in files if not it.damage]
    is_complete = any(it.has_lr for it in sound) and any(it.has_result for it in sound)
    disputed = set()
    for part in files:
        if not (part.damage and is_complete and not part.is_log):
            disputed |= set(run.conflicts(part)) - _CLOCKS
            run.absorb(part)
    run.is_checkpoint = all(it.is_checkpoint for it in files)
    for name in {name for it in sound for name in it.values} if sound[1:] else ():
        givers = [it for it in sound if name in it.values]
        if givers[1:] and name not in _CLOCKS:
            for part in givers:
                run.settings[f"{PurePosixPath(part.place).stem}.{name}"] = str(part.values[name])
    run.disputed |= disputed
    return run


def _if_agreeing(own: Run, below: list[Run]) -> Run | None:
    whole, spelled = Run(own.wanted, own.place, is_checkpoint=own.is_checkpoint), dict[str, str]()
    for run in (own, *below):
        named = {
            n: it for n, it in paths.settings_in(run.place).items() if re.search("lr|rate|seed", n)
        }
        if set(whole.conflicts(run)) - _CLOCKS or spelled | named != named | spelled:
            return None
        whole.absorb(run)
        spelled |= named
    return whole
