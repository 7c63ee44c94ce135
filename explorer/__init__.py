"""Explorer maps which learning rates work, and how that range moves as memory grows.

The names here are the whole Python interface; everything else in the package may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from explorer.errors import ExplorerError, InputError
from explorer.version import __version__

if TYPE_CHECKING:
    from explorer import ops
    from explorer.api.catalog import components
    from explorer.api.comparing import Comparison, compare
    from explorer.api.import_export import ImportResult, export_optuna, import_results
    from explorer.api.reading import charts, predict, query, report
    from explorer.api.replay_trial import Replay, replay
    from explorer.api.starter_files import init
    from explorer.api.stores import compact, logs, status
    from explorer.api.sweeps import DryRun, SweepResult, dry_run, sweep
    from explorer.execution.scripts.inside import log, trial_folder

__all__ = [
    "Comparison",
    "DryRun",
    "ExplorerError",
    "ImportResult",
    "InputError",
    "Replay",
    "SweepResult",
    "__version__",
    "charts",
    "compact",
    "compare",
    "components",
    "dry_run",
    "export_optuna",
    "import_results",
    "init",
    "log",
    "logs",
    "ops",
    "predict",
    "query",
    "replay",
    "report",
    "status",
    "sweep",
    "trial_folder",
]
# The modules of `explorer.api`, in the order in which they are searched for a name.
_API = (
    *("reading", "stores", "sweeps", "comparing", "catalog", "import_export", "replay_trial"),
    "starter_files",
)


def __getattr__(name: str) -> Any:
    """Import each name on first use, so that training needs no polars and reading no torch."""
    if name == "ops":
        return importlib.import_module("explorer.ops")
    if name in ("log", "trial_folder"):
        return getattr(importlib.import_module("explorer.execution.scripts.inside"), name)
    if name in __all__:
        for part in _API:
            module = importlib.import_module(f"explorer.api.{part}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'explorer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
