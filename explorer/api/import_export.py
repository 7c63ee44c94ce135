"""Importing other tools' results, and exporting to Optuna."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import polars as pl

from explorer.api.reading import Stores, check_output, read_tables, write_output
from explorer.errors import InputError
from explorer.imports.earlier import (
    HAS_RESULT,
    as_stored,
    curve_bins,
    not_stored,
    stale_notes,
    stored_runs,
)
from explorer.imports.runs import Roles, read_runs
from explorer.imports.sources import read_source
from explorer.imports.table import Table
from explorer.imports.trackers.run import Wanted
from explorer.imports.trials import column_name, trial_rows
from explorer.space.trial import digest
from explorer.store import Manifest, Store, read_stores, stamped
from explorer.store.compacting import upgrade_store
from explorer.text.words import counted
from explorer.version import __version__


@dataclass(frozen=True, kw_only=True)
class ImportResult:
    """What an import found. `trials` and the counts in `skipped` add up to the source's rows."""

    store: str
    trials: int
    diverged: int
    # How many of the trials were new to the store.
    added: int
    curves: int
    # The number of rows with no result, for each cause. A run that crashed or has no loss is
    # stored as a failed trial, so that it counts against its lr.
    skipped: dict[str, int]
    notes: list[str]


def import_results(
    source: str | Path,
    *,
    store: str | Path,
    lr: str,
    loss: str | None = None,
    maximize: bool = False,
    memory: str | None = None,
    seed: str | None = None,
    by: str | Sequence[str] = (),
    best_over: str | Sequence[str] = (),
    step: str | None = None,
    initial_loss: float | str | None = None,
    empty_diverged: bool = False,
    failed_diverged: bool = False,
    name: str | None = None,
    task: str | None = None,
    bins: float | None = None,
    study: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    dry_run: bool = False,
) -> ImportResult:
    """Add another tool's results to a store. docs/importing.md has the rules.

    Args:
        source: a CSV, TSV, xlsx, Parquet, JSON or JSON Lines file, a folder of runs, MLflow's
            database, or an Optuna storage.
        lr, loss, memory, seed: the columns that hold these values. Optuna needs no `loss`.
        maximize: whether `loss` is a score, where higher is better.
        by: columns that tell curves apart.
        best_over: columns to optimise over: each lr takes the result of their best setting.
        step: the column of the training step. Only each run's last row is kept.
        initial_loss: the loss before training: a number, or a column.
        empty_diverged: whether an empty loss stands for NaN, as pandas saves it.
        failed_diverged: whether runs that failed did so by diverging.
        name: imports with the same name share their curves; by default the file's name.
        task: a column that holds the task, or a name for it; by default `name`.
        bins: bins in a decade of lr, or 0 for none; by default 2 on a random search's curves.
        study: which study of an Optuna storage.
        sheet: which sheet of a workbook.
        decimal: "." or ",", for a file that leaves it open.
        encoding: the encoding of a text file, if it is not UTF-8.
        dry_run: whether to run every check and return the counts, but write nothing.

    Raises:
        InputError: before anything has been written.
    """
    if bins is not None and not 0 <= bins <= 1000:
        raise InputError(
            f"--bins is {bins:g}. Give the bins in a decade, up to 1,000, or 0 for none."
        )
    opened = Store(store)
    _ = opened.manifests  # refuses a store of a newer format
    named = (
        text
        for given in (seed, task, memory, by, best_over)
        for text in ([given] if isinstance(given, str) else given or ())
    )
    keys = frozenset(name.strip() for text in named for name in text.split(","))
    table = read_source(source, Wanted(lr, loss, step is not None, keys), study, sheet, encoding)
    if (loss := loss or next(iter(table.objectives), None)) is None:
        raise InputError(f"Give --loss, from the columns: {', '.join(table.names)}.")
    loss, memory = table.spelled(loss, "--loss"), memory and table.spelled(memory, "--memory")
    maximize = maximize or table.objectives.get(loss, False)
    name = name or table.title or Path(table.origin).resolve().stem
    is_column = task and (table.find(task) or get_close_matches(task, table.names, cutoff=0.85))
    task_column = [table.spelled(task, "--task")] if task and is_column else []
    start = _as_number(initial_loss, table)
    is_named = initial_loss is not None and start is None
    roles = Roles(
        lr, loss, memory, seed, step,
        initial_loss=table.spelled(str(initial_loss), "--initial-loss") if is_named else None,
        by=list(dict.fromkeys([*task_column, *_columns(by, table, "--by")])),
        best_over=_columns(best_over, table, "--best-over"),
    )  # fmt: skip
    runs = read_runs(table, roles, decimal, empty_diverged, failed_diverged)
    frame = pl.concat([runs.frame, runs.failed], how="diagonal")
    frame = frame if start is None else frame.with_columns(initial_loss=start)
    earlier = [
        manifest
        for manifest in reversed(opened.manifests)
        if (manifest.kind, manifest.name) == ("import", name)
    ]
    known_ids = pl.col("curve_id").is_in([key for old in earlier for key in old.curve_ids])
    curves = read_stores([opened], lambda stores: stores[0].curves()).filter(known_ids)
    columns = {f"by_{index}": column_name(column) for index, column in enumerate(roles.by)}
    frame = as_stored(frame, columns, curves)
    readings: dict[str, Any] = {
        "task_metric": loss,
        "task_metric_direction": "maximize" if maximize else "minimize",
        "import_name": name,
        "import_memory": memory,
        "import_best_over": ", ".join(sorted(roles.best_over)) or None,
        "import_initial_loss": roles.initial_loss if start is None else str(start),
    }
    options = {key: value for key, value in readings.items() if value is not None}
    rows = trial_rows(frame, roles, None if task_column else task or name, options, curves)
    stored = read_stores([opened], lambda stores: stored_runs(stores[0], rows))
    new = not_stored(rows, stored, opened, name)
    chosen_before = earlier[0].source["flags"]["bins"] if earlier else None
    bins = chosen_before if bins is None else bins
    tried = pl.concat(part.filter(HAS_RESULT).select("curve_id", "lr") for part in (stored, new))
    binning = curve_bins(tried, bins)

    notes = runs.notes + _notes(roles, binning)
    notes += read_stores(
        [opened], lambda stores: stale_notes(stores[0], rows, earlier, table.origin)
    )
    curve_ids = rows["curve_id"].unique().sort().to_list()
    flags = vars(roles) | {"maximize": maximize, "initial_loss": initial_loss, "name": name}
    flags |= {"empty_diverged": empty_diverged, "failed_diverged": failed_diverged, "sheet": sheet}
    flags |= {"task": task, "bins": bins, "study": study, "decimal": decimal, "encoding": encoding}
    manifest = Manifest(
        sweep_id=digest([table.origin, curve_ids]),
        name=name,
        kind="import",
        direction=options["task_metric_direction"],
        written_at=datetime.now(UTC),
        versions={"explorer": __version__},
        source={"source": table.origin, "flags": flags, "skipped": runs.skipped, "notes": notes},
        curve_ids=curve_ids,
        bins=binning,
    )
    known = {key: bins for old in reversed(earlier) for key, bins in old.bins.items()}
    is_rebinned = any(known.get(key) != bins for key, bins in binning.items())
    if not dry_run and (new.height or is_rebinned or bins != chosen_before):
        upgrade_store(opened)
        opened.write_manifest(manifest)
    if not dry_run and new.height:
        opened.append([stamped({"trials": new}, manifest.sweep_id)])
    return ImportResult(
        store=opened.folder.name,
        trials=runs.frame.height,
        diverged=rows.filter(status="diverged").height,
        added=new.filter(HAS_RESULT).height,
        curves=len(curve_ids),
        skipped=dict(runs.skipped),
        notes=notes,
    )


def export_optuna(store: Stores, url: str, *, where: str | None = None) -> pl.DataFrame:
    """Write a study for each landscape, and return `study`, `trials` and `added`.

    `url` is an Optuna storage such as sqlite:///studies.db, or just that file's path.
    """
    from explorer.imports.optuna_export import export_studies

    trials = read_tables(
        store, lambda tables: tables.trials.filter(pl.col("role") != "tune").collect(), where
    )
    if trials.is_empty():
        raise InputError("There is no trial to export. Check --where, or run a sweep first.")
    if url == "sqlite://":
        raise InputError("That database would live in memory. Give sqlite:///studies.db.")
    if "://" not in url or url.startswith("sqlite:///"):
        file = check_output(url.removeprefix("sqlite:///"))
        # A new database appears whole or not at all. One that exists may be open in Optuna, so it
        # is changed in place, under SQLite's transactions.
        if not file.exists() and "?" not in url:
            with tempfile.TemporaryDirectory() as scratch:
                studies = export_studies(trials, f"sqlite:///{scratch}/{file.name}")
                if not file.exists():
                    write_output(file, Path(scratch, file.name).read_bytes())
                    return studies
        file.parent.mkdir(parents=True, exist_ok=True)
        url = f"sqlite:///{file}"
    return export_studies(trials, url)


def _columns(given: str | Sequence[str], table: Table, flag: str) -> list[str]:
    """Commas separate names, unless a column has the whole text as its name."""
    texts = [given] if isinstance(given, str) else given
    names = (name for text in texts for name in ([text] if table.find(text) else text.split(",")))
    return list(dict.fromkeys(table.spelled(name.strip(), flag) for name in names if name.strip()))


def _as_number(value: float | str | None, table: Table) -> float | None:
    if value is None or (isinstance(value, str) and table.find(value)):
        return None
    try:
        return float(value) if math.isfinite(float(value)) else None
    except ValueError:
        return None  # so it is reported as a missing column


def _notes(roles: Roles, binning: dict[str, float]) -> list[str]:
    renamed = [
        f"The column {name!r} is called {column_name(name)!r} here, since its own name is taken."
        for name in (
            *(column for column in roles.by if column not in ("task", "architecture", "optimizer")),
            *roles.best_over,
        )
        if column_name(name) != name
    ]
    if not (bins := list(filter(None, binning.values()))):
        return renamed
    return [
        *renamed,
        f"On {len(bins):,} of {counted(len(binning), 'curve')} the lrs are binned, {bins[0]:g} to "
        "a decade. A point there is the median of a bin's runs, at the geometric mean of their "
        "lrs, so a best lr is a bin and has no interval. --bins 0 keeps each lr as it is.",
    ]
