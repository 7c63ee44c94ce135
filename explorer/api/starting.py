"""Files to start from."""

from importlib import resources
from pathlib import Path

from explorer.api.reading import check_output, write_output
from explorer.catalog.values import user_path
from explorer.errors import InputError

_FILES = (
    *("examples/my_sweep.yaml", "examples/my_model.py", "examples/my_optimizer.py"),
    *("examples/my_task.py", "search_space.schema.json"),
)


def init(folder: str | Path = ".") -> list[Path]:
    """Write a commented search space, and a model, an optimizer and a task for it to run."""
    targets = {name: check_output(user_path(folder) / Path(name).name) for name in _FILES}
    if present := [file.name for file in targets.values() if file.exists()]:
        raise InputError(
            f"{user_path(folder).resolve()} already has {', '.join(present)}, and nothing is "
            "overwritten. Name another folder."
        )
    try:
        for name, file in targets.items():
            write_output(file, resources.files("explorer").joinpath(name).read_bytes())
    except BaseException:
        for file in targets.values():  # or the next try would refuse to overwrite these
            file.unlink(missing_ok=True)
        raise
    return list(targets.values())
