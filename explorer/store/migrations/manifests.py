"""The manifests of earlier formats, with today's fields and ids."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import polars as pl

from explorer.store.import_ids import HASH_LENGTH
from explorer.store.manifest import Labelled, Manifest, Target
from explorer.store.schema import FORMAT

# The --bins that format 1 recorded for a random search when the user gave none.
_DEFAULT_BINS = 2


def migrated_manifest(fields: dict[str, Any], curves: Callable[[], pl.DataFrame]) -> Manifest:
    """`curves` returns `Store.curves`. It reads the trials, so it is called only where needed."""
    given = {name: value for name, value in fields.items() if value is not None}
    manifest = Manifest.model_validate(given | {"format": FORMAT})
    if manifest.kind == "sweep":
        return manifest if "targets" in given else _with_targets(manifest, curves())
    if "bins" not in given:
        manifest = _with_bins(manifest)
    if manifest.versions.get("explorer") == "0.1.0":
        manifest = _with_suffixes(manifest, curves())
    return manifest


def _with_targets(sweep: Manifest, curves: pl.DataFrame) -> Manifest:
    """Such a sweep shared no trials between targets, so each curve's rows have its one target.

    A curve with no rows yet gets no target. Running the sweep again replaces its manifest.
    """
    targets: dict[str, list[Target]] = {key: [] for key in (*sweep.curve_ids, *sweep.study_ids)}
    for row in curves.iter_rows(named=True):
        for key in targets.keys() & {row["curve_id"], row["study_id"]}:
            label = sweep.labels.get(row["landscape_id"], Labelled()).task
            targets[key] = [(json.loads(row["options"]).get("task_target"), label)]
    return sweep.model_copy(update={"targets": targets})


def _with_bins(imported: Manifest) -> Manifest:
    """Such an import binned all its curves alike, and recorded the default as if it were given."""
    flags = imported.source["flags"]
    bins = dict.fromkeys(imported.curve_ids, float(flags["bins"]))
    flags = flags | {"bins": None} if flags["bins"] == _DEFAULT_BINS else flags
    return imported.model_copy(update={"bins": bins, "source": imported.source | {"flags": flags}})


def _with_suffixes(imported: Manifest, curves: pl.DataFrame) -> Manifest:
    """Replace each id by the ids of all the stored curves that shared it."""
    sharing = defaultdict(list)
    for curve_id in curves["curve_id"].sort():
        sharing[curve_id[:HASH_LENGTH]].append(curve_id)
    return imported.renamed(sharing)
