"""A sweep with this process as its workers."""

import itertools
from collections import Counter
from contextlib import chdir, contextmanager
from unittest.mock import patch

from typer.testing import CliRunner

from explorer.cli import app
from explorer.space import load_space
from explorer.store import Manifest, Store
from explorer.store.writer import Writer
from explorer.sweeps.dispatch import Dispatcher
from explorer.sweeps.missing import missing_work
from explorer.sweeps.planner import Capacity, Planner
from explorer.sweeps.progress import Tally
from explorer.sweeps.rows import Rows, rows_of
from explorer.training.cost import CPU_PACK_BYTES
from explorer.training.recovery import train_or_explain
from tests.planted import planted_rows


def planner_of(space, store):
    return Planner(missing_work(space, Manifest.of(space), store))


def sweep_inline(source, folder):
    """Return the trials that were run."""

    def trained(pack, files):
        for part, record in train_or_explain(pack, files, "cpu", "auto"):
            assert not isinstance(record, str), record
            assert all("cannot be packed" in note for note in record.notes)
            yield rows_of(part, record)

    return _sweep(source, folder, trained, None, 1)


@contextmanager
def without_ray():
    """`explorer.sweep` and the command run as ever, but train here. Ray takes 20 s to start."""

    def train(plan, address, resources, tally):
        plan.begin()
        with tally, Writer(plan.store, plan.manifest.sweep_id) as writer:
            dispatcher = Dispatcher(Planner(plan.work), writer, tally)
            while pack := dispatcher.assign("here", Capacity(1, "cpu", CPU_PACK_BYTES)):
                outcomes = train_or_explain(pack, plan.space.files, "cpu", resources.kernels)
                dispatcher.receive("here", [rows_of(*outcome) for outcome in outcomes], set())

    with patch("explorer.api.sweeping._train", train):
        yield


def run_inline(folder, *arguments):
    """The command, in this process. The result has `exit_code`, `stderr` and `exception`."""
    with chdir(folder), without_ray():
        return CliRunner().invoke(app, list(map(str, arguments)))


def sweep_planted(source, folder, loss_of, packs=None, workers=1):
    """The same with planted losses, stopping after so many packs as if interrupted."""

    def planted(pack, files):
        target = pack[0].curve.task.target
        rows = planted_rows(pack, loss_of, target=0.5 if target is None else target)
        is_failed = rows["status"] == "failed"
        if failed := list(itertools.compress(pack, is_failed)):
            yield rows_of(failed, "planted")
        if (rows := rows.filter(~is_failed)).height:
            yield Rows({"trials": rows}, Counter(rows["status"]))

    return _sweep(source, folder, planted, packs, workers)


def _sweep(source, folder, rows_for, packs, workers):
    space, store = load_space(source), Store(folder)
    work, ran = missing_work(space, Manifest.of(space), store), []
    store.write_manifest(work.adopted)
    with Writer(store, work.adopted.sweep_id) as writer:
        dispatcher = Dispatcher(Planner(work), writer, Tally(0, visible=False))
        capacity = Capacity(workers, "cpu", CPU_PACK_BYTES)
        for pack in itertools.islice(iter(lambda: dispatcher.assign("here", capacity), []), packs):
            dispatcher.receive("here", list(rows_for(pack, space.files)), set())
            ran += pack
    return ran
