"""Each component's name, typed options and revision, and where its code is. Imports no torch."""

from collections.abc import Mapping

from explorer.catalog.architecture import Architecture
from explorer.catalog.architectures import ARCHITECTURES
from explorer.catalog.component import Component, SettingError
from explorer.catalog.file_tasks import FileTask
from explorer.catalog.hybrid import Hybrid
from explorer.catalog.optimizers import OPTIMIZERS, Optimizer
from explorer.catalog.probes import PROBES, Probe
from explorer.catalog.task import Task
from explorer.catalog.tasks import TASKS
from explorer.catalog.training import Training

# The kinds whose settings make up a trial.
_ARCHITECTURES: tuple[type[Architecture], ...] = *ARCHITECTURES, Hybrid
CATALOG: dict[str, dict[str, type[Component]]] = {
    entries[0].kind: {entry.name: entry for entry in entries}
    for entries in (TASKS, _ARCHITECTURES, OPTIMIZERS, (Training,))
}
# The architectures whose layers are all of one kind, and so may be the items of a hybrid.
LAYER_KINDS = {entry.name: entry for entry in ARCHITECTURES}
EVERYTHING: dict[str, Mapping[str, type[Component]]] = {**CATALOG, "probe": PROBES}

__all__ = [
    "CATALOG",
    "EVERYTHING",
    "LAYER_KINDS",
    "PROBES",
    "TASKS",
    "Architecture",
    "Component",
    "FileTask",
    "Optimizer",
    "Probe",
    "SettingError",
    "Task",
    "Training",
]
