"""Reads an Optuna study without writing to its storage."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from sqlalchemy.exc import SQLAlchemyError

from explorer.errors import InputError, suggest
from explorer.imports.databases import copy_database
from explorer.imports.nested import from_records
from explorer.imports.table import Table
from explorer.text.uris import scrubbed, without_credentials


@contextmanager
def explaining_errors(url: str) -> Iterator[None]:
    """Silence Optuna's log, and turn its errors into a message without credentials."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    except InputError:
        raise
    except (
        SQLAlchemyError,
        ImportError,
        RuntimeError,
        ValueError,
        KeyError,
        AssertionError,
        optuna.exceptions.OptunaError,
    ) as error:
        cause = scrubbed(str(getattr(error, "orig", None) or error), url).partition("\n")[0]
        raise InputError(
            f"Cannot open {without_credentials(url)} as an Optuna storage: "
            f"{cause or 'it has no studies'}"
        ) from None
    finally:
        optuna.logging.set_verbosity(verbosity)


def read_optuna(source: Path | str, study: str | None, is_journal: bool = False) -> Table:
    with explaining_errors(str(source)), tempfile.TemporaryDirectory() as scratch:
        if isinstance(source, str):
            return _read(RDBStorage(source, skip_table_creation=True), source, study)
        # A copy is read, because Optuna writes to the files it opens, and upgrades old ones.
        copy_database(source, scratch)
        if is_journal:
            return _read(JournalStorage(JournalFileBackend(f"{scratch}/copy")), str(source), study)
        storage = RDBStorage(f"sqlite:///{scratch}/copy", skip_compatibility_check=True)
        if storage.get_current_version() != storage.get_head_version():
            storage.upgrade()
        return _read(storage, str(source), study)


def _read(storage: BaseStorage, source: str, name: str | None) -> Table:
    origin, names = without_credentials(source), optuna.get_all_study_names(storage)
    if not names:
        raise InputError(f"{origin} holds no Optuna study.")
    if name not in names and (name or len(names) > 1):
        raise InputError(f"--study: Name one study of {origin}. {suggest(name or '', names)}")
    study = optuna.load_study(study_name=name or names[0], storage=storage)
    count = len(study.directions)
    objectives = ["value"] if count == 1 else [f"values_{i}" for i in range(count)]
    aliases = study.metric_names or []

    def run(trial: optuna.trial.FrozenTrial) -> dict[str, Any]:
        values = dict(zip([*objectives, *aliases], (trial.values or []) * 2, strict=False))
        # Optuna fails a trial that returns NaN, and prunes one that reports it.
        reports = trial.intermediate_values
        is_nan = reports and not math.isfinite(reports[max(reports)])
        state = (
            "diverged" if is_nan and trial.state.name in ("FAIL", "PRUNED") else trial.state.name
        )
        known = {"number": trial.number, "state": state, "user_attrs": trial.user_attrs}
        renamed = {f"params.{n}" if n in known | values else n: v for n, v in trial.params.items()}
        return renamed | known | values

    table = from_records(
        origin, "trial", ((trial.number, run(trial)) for trial in study.get_trials(False))
    )
    maximized = [
        direction == optuna.study.StudyDirection.MAXIMIZE for direction in study.directions
    ]
    table.objectives = dict(zip([*objectives, *aliases], maximized * 2, strict=False))
    table.title = study.study_name
    return table
