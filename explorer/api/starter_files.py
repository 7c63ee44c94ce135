"""Writing the example files that a new user starts from."""

import json
from importlib import resources
from pathlib import Path

from explorer.api.reading import check_output, write_output
from explorer.catalog.values import user_path
from explorer.errors import InputError
from explorer.space.json_schema import json_schema

_EXAMPLES = (
    "my_sweep.yaml",
    "my_cell.py",
    "my_mixer.py",
    "my_model.py",
    "my_optimizer.py",
    "my_task.py",
)


def init(folder: str | Path = ".") -> list[Path]:
    """Write a commented search space, and one of each kind of component for it to run."""
    examples = resources.files("explorer") / "examples"
    contents = {name: (examples / name).read_bytes() for name in _EXAMPLES}
    contents["search_space.schema.json"] = json.dumps(json_schema(), ensure_ascii=False).encode()
    targets = {name: check_output(user_path(folder) / name) for name in contents}
    if present := [file.name for file in targets.values() if file.exists()]:
        raise InputError(
            f"{user_path(folder).resolve()} already has {', '.join(present)}, and nothing is "
            "overwritten. Name another folder."
        )
    try:
        for name, file in targets.items():
            write_output(file, contents[name])
    except BaseException:
        for file in targets.values():  # otherwise the next call would refuse to overwrite them
            file.unlink(missing_ok=True)
        raise
    return list(targets.values())
