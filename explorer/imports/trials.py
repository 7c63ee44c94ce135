"""Turns imported runs into rows of the table `trials`."""

import hashlib
import json
from collections.abc import Container, Sequence
from typing import Any

import polars as pl

from explorer.analysis.curves import measures
from explorer.analysis.landscapes import scaling
from explorer.analysis.methods import ranking
from explorer.analysis.trials.labels import LABELS
from explorer.analysis.trials.settings import COSMETIC, NAMES
from explorer.errors import InputError
from explorer.imports.runs import Roles
from explorer.space.trial import digest
from explorer.store.import_ids import HASH_LENGTH, with_suffixes
from explorer.store.schema import SCHEMAS
from explorer.text.words import normalized

MAX_CURVES = 100_000
_NO_TASK = "unnamed"
_RESERVED = {
    *(name for schema in SCHEMAS.values() for name in schema),
    *measures.COLUMNS,
    *measures.BOUNDS,
    *scaling.COLUMNS,
    *scaling.BOUNDS,
    *ranking.COLUMNS,
    *LABELS,
    *COSMETIC,
    *(f"{kind}_revision" for kind in (*NAMES, "training")),
    *("auto", "tuned", "sign", "bins", "declared", "reached", "file", "stage", "seeds", "lrs"),
    *("completed", "diverged", "failed", "excess", "in_basin", "lowest_loss", "highest_loss"),
    *("fitted_lr", "blown_up"),
    *("share_learned", "interval_note", "best_setting", "measure", "fit", "fit_lower", "fit_upper"),
    *("note", "extrapolation", "lr_lower", "lr_upper", "importance", "objective", "rounds", "*"),
    *("task_metric", "task_metric_direction", "task_content", "optimizer_tuning", "evaluator"),
} - {"state_size"}  # imports could use this name before Explorer did, and their ids depend on it


def column_name(name: str) -> str:
    """A user's column keeps its name, unless Explorer or polars gives that name a meaning."""
    return f"by_{name}" if name in _RESERVED or name.startswith(("^", "import_")) else name


def trial_rows(
    runs: pl.DataFrame,
    roles: Roles,
    task: str | None,
    options: dict[str, Any],
    stored: pl.DataFrame,
) -> pl.DataFrame:
    """`options` describe the whole import. With no `task`, the first --by column holds it.

    A landscape that is among the `stored` curves keeps the id that it has there.
    """
    by = [f"by_{i}" for i in range(len(roles.by))]
    curves = runs.select(*by, "memory").unique(maintain_order=True)
    if curves.height > MAX_CURVES:
        raise InputError(
            f"--by and --memory make {curves.height:,} curves, over the limit of {MAX_CURVES:,}. "
            "Leave out a column that differs for every run."
        )
    names = list(roles.by) if task else ["task", *roles.by[1:]]
    shown = [
        column if column in NAMES else column_name(column) for column in (*names, *roles.best_over)
    ]
    if twice := [name for name in shown if shown.count(name) > 1]:
        raise InputError(f"Two columns would both be called {twice[0]!r} here. Rename one.")
    if not task and curves["by_0"].has_nulls() and _NO_TASK in curves["by_0"].cast(pl.String):
        raise InputError(
            f"--task: The column {roles.by[0]!r} has both blanks and the task {_NO_TASK!r}, which "
            "is what a blank is called here. Fill in the blanks, or rename that task."
        )
    stored_ids = {
        _hashed(dict(zip(NAMES, kinds, strict=True)), json.loads(text), options): key[:HASH_LENGTH]
        for key, text, *kinds in stored.select("landscape_id", "options", *NAMES).unique().rows()
    }
    described = [
        _curve({"task": task} | dict(zip(names, values, strict=True)), memory, options, stored_ids)
        for *values, memory in curves.iter_rows()
    ]
    text = dict.fromkeys(("curve_id", "landscape_id", *NAMES, "options"), pl.String)
    rows = runs.join(
        curves.hstack(pl.DataFrame(described, text)),
        on=[*by, "memory"],
        nulls_equal=True,
        maintain_order="left",
    ).with_columns(setting=_settings(runs, roles.best_over))
    # Ids use Python's spelling of a float, because polars' spelling could change between versions.
    keys = rows.select("curve_id", "lr", "seed", "setting", "repeat").iter_rows()
    ids = [
        hashlib.sha256(repr(key if key[-1] else key[:-1]).encode()).hexdigest()[:20] for key in keys
    ]
    loss = pl.col("loss")
    trials = rows.select(
        *text,
        *("memory", "lr", "seed", "setting", "initial_loss", "error"),
        trial_id=pl.Series(ids),
        status=pl.when(loss.is_null())
        .then(pl.lit("failed"))
        .when(loss.is_nan())
        .then(pl.lit("diverged"))
        .otherwise(pl.lit("completed")),
        loss=loss.fill_nan(None),
        resolved=pl.lit("{}"),
        role=pl.lit("import"),
    )
    return with_suffixes(trials, trials["options"].unique())


def _curve(
    by: dict[str, Any], memory: float | None, shared: dict[str, Any], stored_ids: dict[str, str]
) -> dict[str, Any]:
    names = {kind: None if by.get(kind) is None else str(by[kind]) for kind in NAMES}
    names["task"] = names["task"] or _NO_TASK
    options = {column_name(name): value for name, value in by.items() if name not in NAMES} | shared
    hashed = _hashed(names, options, shared)
    landscape_id = stored_ids.get(hashed, hashed)
    return names | {
        "curve_id": digest({"landscape": landscape_id, "memory": memory}),
        "landscape_id": landscape_id,
        "options": json.dumps(options),
    }


def _hashed(names: dict[str, Any], options: dict[str, Any], shared: Container[str]) -> str:
    """Values are hashed as text, because one word in a column turns all its numbers into text."""
    texts = {name: str(plain(value)) for name, value in options.items()}
    # The values of the shared options are columns' names.
    texts |= {name: normalized(text) for name, text in texts.items() if name in shared}
    return digest([names, {normalized(name): text for name, text in texts.items()}])


def _settings(runs: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    if not names:
        return pl.Series([None] * runs.height, dtype=pl.String)
    columns = sorted((column_name(name), f"over_{i}") for i, name in enumerate(names))
    values = runs.select(own for _, own in columns)
    distinct = values.unique()
    texts = [
        json.dumps({name: plain(value) for (name, _), value in zip(columns, row, strict=True)})
        for row in distinct.iter_rows()
    ]
    named = distinct.with_columns(setting=pl.Series(texts))
    return values.join(named, on=values.columns, nulls_equal=True, maintain_order="left")["setting"]


def plain(value: Any) -> Any:
    """Write 2.0 as 2, so that a value is the same whether a file has integers or floats."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value
