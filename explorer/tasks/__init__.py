"""Data generators, each with its baseline and its target loss."""

from collections.abc import Mapping

from explorer import catalog
from explorer.catalog.own import OwnTask as OwnTaskOptions
from explorer.tasks.own import OwnTask
from explorer.tasks.task import Task

__all__ = ["Task", "build_task"]


def build_task(
    options: catalog.Task, memory: float | None, seed: int, files: Mapping[str, bytes]
) -> Task:
    """Pose a task, whose options hold no `auto`, at one memory and for one seed."""
    if isinstance(options, OwnTaskOptions):
        return OwnTask(options, memory, seed, files)
    data = [files[options.content]] if isinstance(options, catalog.FileTask) else []
    task: Task = options.implementation()(options, memory, seed, *data)
    return task
