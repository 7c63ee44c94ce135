"""Real sweeps on the local executor, with their packs watched or their losses planted."""

import itertools
from collections import Counter
from contextlib import chdir, suppress
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from typer.testing import CliRunner

import explorer
from explorer.cli import app
from explorer.execution.dispatch import Dispatcher
from explorer.execution.rows import rows_of, train_to_rows
from explorer.planning.missing import missing_work
from explorer.planning.planner import Planner
from explorer.store import Manifest
from explorer.store.rows import Rows
from tests.support.planted import planted_rows


def planner_of(space, store):
    return Planner(missing_work(space, Manifest.of(space), store))


def run_locally(folder, *arguments):
    """`explorer sweep` in this process. The result has `exit_code`, `stderr` and `exception`."""
    with chdir(folder):
        return CliRunner().invoke(app, [*map(str, arguments), "--executor", "local"])


def sweep_locally(source, folder):
    """Return the trials that were run, none of which may fail."""

    def trained(*arguments):
        rows, notes = train_to_rows(*arguments)
        assert not any(part.error for part in rows), [part.error for part in rows]
        assert not [note for note in notes if "failed" in note]
        return rows, notes

    return _sweep(source, folder, trained)


def planting(loss_of):
    """Within this context, a local sweep plants these losses in place of training."""
    return patch("explorer.execution.rows.train_to_rows", partial(_planted, loss_of))


def sweep_planted(source, folder, loss_of, packs=None, workers=1):
    """Plant losses, in packs cut for so many workers, and interrupt after so many packs."""

    def assign(dispatcher, worker, capacity, real=Dispatcher.assign):
        return real(dispatcher, worker, replace(capacity, workers=workers))

    with patch.object(Dispatcher, "assign", assign):
        return _sweep(source, folder, partial(_planted, loss_of), packs)


def _planted(loss_of, pack, *_):
    target = pack[0].curve.task.target
    rows = planted_rows(pack, loss_of, target=0.5 if target is None else target)
    is_failed, parts = rows["status"] == "failed", []
    if failed := list(itertools.compress(pack, is_failed)):
        parts.append(rows_of(failed, "planted"))
    if (rows := rows.filter(~is_failed)).height:
        parts.append(Rows({"trials": rows}, Counter(rows["status"])))
    return parts, set()


def _sweep(source, folder, train, packs=None):
    ran, numbers = [], itertools.count()

    def watched(pack, *arguments):
        if next(numbers) == packs:
            raise KeyboardInterrupt
        ran.extend(pack)
        return train(pack, *arguments)

    sweep = partial(explorer.sweep, executor="local", device="cpu", report=False, progress=False)
    with patch("explorer.execution.rows.train_to_rows", watched), suppress(KeyboardInterrupt):
        sweep(source, store=folder)
    return ran
