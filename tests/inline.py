"""A sweep with this process as its one worker."""

from explorer.space import load_space
from explorer.store import Manifest, Store
from explorer.store.writer import Writer
from explorer.sweeps.dispatch import Dispatcher
from explorer.sweeps.missing import missing_shapes
from explorer.sweeps.planner import Capacity, Planner
from explorer.sweeps.progress import Tally
from explorer.sweeps.rows import rows_of
from explorer.training import train_pack
from explorer.training.cost import CPU_PACK_BYTES


def planner_of(space, store):
    return Planner(missing_shapes(space, Manifest.of(space), store))


def sweep_inline(source, folder):
    """Return the trials that were run."""
    space, store = load_space(source), Store(folder)
    manifest, ran = Manifest.of(space), []
    store.write_manifest(manifest)
    planner = planner_of(space, store)
    with Writer(store, manifest.sweep_id) as writer:
        dispatcher = Dispatcher(planner, writer, Tally(0, visible=False))
        while pack := dispatcher.assign("here", Capacity(1, "cpu", CPU_PACK_BYTES)):
            record = train_pack(pack, space.files)
            assert not record.notes
            dispatcher.receive("here", [rows_of(pack, record)], set())
            ran += pack
    return ran
