"""The flags of `explorer sweep` that stand in for a search space's file."""

import re
from collections.abc import Mapping
from typing import Any

from explorer.errors import InputError

# A coarse start, which refinement widens and fills in.
_DEFAULTS = {"lr": {"min": 1e-4, "max": 1, "per_decade": 1}, "optimizer": "adam", "refine": True}


def space_from_flags(
    space: str | None, flags: Mapping[str, list[str] | None]
) -> tuple[str | dict[str, Any], list[str]]:
    """Return the search space, and the flags as overrides of it. Each may be a list with commas."""
    given = {key: ", ".join(values) for key, values in flags.items() if values}
    overrides = [
        f"{key}={text if text.startswith('[') else f'[{text}]'}" for key, text in given.items()
    ]
    if space is not None:
        return space, overrides
    if "task" not in given or "architecture" not in given:
        raise InputError(
            "Give a search space, or --task, --architecture and --memory, as in: explorer sweep "
            "--task copy --architecture lstm --memory 64"
        )
    task = re.sub(r"^[\[{\s]*(name\s*:)?", "", given["task"])
    name = re.findall(r"\w+", task.partition(",")[0]) or ["sweep"]
    return {"name": name[-1].lower()[:100], **_DEFAULTS}, overrides
