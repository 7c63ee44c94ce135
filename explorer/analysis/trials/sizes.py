"""Which settings are sizes. A larger model or budget is no rival of a smaller one, but an axis."""

import re

import polars as pl

from explorer.analysis.trials.settings import COSMETIC

# The last word of a size's name, which a unit may follow, as in `tokens_B` or `params (M)`.
_SIZE = re.compile(
    r"(^|[^a-z])"
    r"(n|d|params?|parameters|tokens|width|hidden|dim|embd|d_?model|depth|n?layers?|len(gth)?"
    r"|context|steps|iters|iterations|epochs|flops|compute|(model|hidden|data|dataset)[_ ]?size"
    r"|(?<!.)size|(?<=config_)size)"
    r"([_ (]+(k|m|b|t|count|millions?|billions?)\)?)?$"
)
_NO_SIZE = re.compile(r"^(task|optimizer|import)_|batch|warm|accum|decay|eval|log|base|head|rank")
# These never tell two methods apart. A warm-up often follows the steps.
_IGNORED = frozenset({"curve_id", "landscape_id", "memory", "training_warmup", *COSMETIC})


def is_size(name: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower().strip()
    return bool(_SIZE.search(words)) and not _NO_SIZE.search(words)


def swept_sizes(keys: pl.DataFrame) -> dict[str, bool]:
    """Each size that some method was run at several values of, and whether rivals must share it.

    They must if all methods of each task have a value in common. Otherwise the values were chosen
    for each method apart, as when widths are matched by hand. `keys` has a row of options for each
    curve, and any other column that tells methods apart.
    """
    sizes = [name for name in keys.columns if is_size(name) and keys[name].n_unique() > 1]
    if not sizes:
        return {}
    others = [name for name in keys.columns if name not in _IGNORED and name not in sizes]
    task = [name for name in others if name == "task" or name.startswith("task_")]
    keys = keys.select(*sizes, method=pl.struct(others).hash(), task=pl.struct(task).hash())
    methods = pl.col("method").n_unique()
    return {
        name: keys.select(
            (methods.over("task", name) == methods.over("task")).any().over("task").all()
        ).item()
        for name in sizes
        if keys.select(pl.col(name).n_unique().over("method").max()).item() > 1
    }
