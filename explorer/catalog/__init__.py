"""Each component's name, typed options and revision, and where its code is. Imports no torch."""

from explorer.catalog.architectures import ARCHITECTURES, Architecture
from explorer.catalog.component import Component, SettingError
from explorer.catalog.optimizers import OPTIMIZERS, Optimizer
from explorer.catalog.tasks import TASKS, FileTask, Task
from explorer.catalog.training import Training

CATALOG: dict[str, dict[str, type[Component]]] = {
    entries[0].kind: {entry.name: entry for entry in entries}
    for entries in (TASKS, ARCHITECTURES, OPTIMIZERS, (Training,))
}

__all__ = [
    "CATALOG",
    "TASKS",
    "Architecture",
    "Component",
    "FileTask",
    "Optimizer",
    "SettingError",
    "Task",
    "Training",
]
