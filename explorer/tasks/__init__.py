"""Data generators, each with its baseline and its target loss."""

from collections.abc import Mapping

from explorer import catalog
from explorer.tasks.task import Task

__all__ = ["Task", "build_task"]


def build_task(
    options: catalog.Task, memory: float | None, seed: int, files: Mapping[str, bytes]
) -> Task:
    """Pose a task, whose options hold no `auto`, at one memory and for one seed."""
    return options.implementation()(options, memory, seed, *options.data(files))
