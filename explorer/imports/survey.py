"""Finds the flags that a table's columns settle, and the choices that they leave to the user."""

import re
from typing import Any

import polars as pl

from explorer.analysis.trials.sizes import is_size
from explorer.imports.endings import STATE_COLUMN
from explorer.imports.logs import is_logged
from explorer.imports.names import LOSS, PLAIN_LR, SEED, STEPS, is_lr, is_result, last_part
from explorer.imports.table import Table

_SETTINGS = re.compile(r"(config|args|h?params|hyperparameters)[./]")
_VALIDATION = re.compile(r"(?<![a-z])(val|valid|validation|eval|dev)(?![a-z])")
_HIGHER_IS_BETTER = re.compile(r"acc|return|reward|f1|auc|bleu|recall|precision")
_BOOKKEEPING = re.compile(r"time|date(?!s)|pid|host|node|done|user|created|notes|checkpoint")
_NUMBER = r"(?i)^(\[.*, ?|\[)?[+−-]?(nan|inf\w*|null|[\d.,\s]*\d(e[+−-]?\d+)?%?)\]?$"
# A number that is named otherwise, and is no size, may be an id or a result, so its role is open.
_ROLES = {
    "task": r"(task|env|environment|dataset|benchmark|game)(_?(name|id))?",
    "memory": r"memory|(seq(uence)?|context)_?len(gth)?",
    "seed": SEED.pattern,
    "step": "|".join(STEPS),
    "best_over": r"bs|batch(_?size)?|wd|weight_decay|momentum|beta_?\d?|eps(ilon)?|dropout(_rate)?"
    r"|warmup\w*|\w+_(lr|coef|lambda)",
}
_ORDER = "task", "memory", "by", "seed", "step", "best_over", "open"
_SEVERAL = "by", "best_over", "open"


def columns_of(table: Table) -> pl.DataFrame:
    """Each column's name, how many rows fill it, how many values it has, and the first few."""
    rows = []
    for index, name in enumerate(table.names):
        values = (text := table.text(index).drop_nulls()).unique(maintain_order=True)
        rows.append((name, text.len(), values.len(), ", ".join(values.head(3).str.head(20))))
    return pl.DataFrame(rows, ["column", "filled", "values", "examples"], orient="row")


def suggested(table: Table, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Complete the `given` flags. Also return the candidates for each flag that is left open."""
    texts = {name: table.text(index) for index, name in enumerate(table.names)}
    varying = {name: text for name, text in texts.items() if text.drop_nulls().n_unique() > 1}
    numeric = [name for name, text in varying.items() if text.str.contains(_NUMBER).mean() > 0.5]  # type: ignore[operator]
    objectives = table.objectives or _keras_objective(texts)
    candidates = {"lr": _lrs(table, numeric), "loss": _losses(numeric, objectives)}
    candidates |= {
        flag: [table.spelled(given[flag], f"--{flag}")] for flag in candidates if flag in given
    }
    flags: dict[str, Any] = {flag: own[0] for flag, own in candidates.items() if len(own) == 1}
    choices = {flag: own for flag, own in candidates.items() if len(own) != 1}
    loss = flags.get("loss", "loss")
    if objectives.get(
        loss, _HIGHER_IS_BETTER.search(loss.lower()) and not LOSS.search(loss.lower())
    ):
        flags["maximize"] = True
    elif not (loss in objectives or LOSS.search(loss.lower()) or "maximize" in given):
        choices["maximize"] = [loss]
    if candidates["lr"] and not given.keys() & _ORDER:
        settings = {
            name: text
            for name, text in varying.items()
            if not (name == loss or is_result(name, None) or STATE_COLUMN.fullmatch(name))
            and name not in candidates["lr"]
            and not (is_logged(table, name) and is_lr(name, None))
            and not _BOOKKEEPING.search(name.lower())
        }
        roles = _roles(settings, texts[candidates["lr"][0]], numeric, table.is_of_runs)
        choices |= {"by": roles.pop("open")} if "open" in roles else {}
        flags |= roles
    return flags | given, choices


def _lrs(table: Table, numeric: list[str]) -> list[str]:
    named = [name for name in table.names if is_lr(name, None)]
    lrs = [name for name in named if name in numeric and not is_logged(table, name)]
    if not lrs:  # a schedule's peak will do, but only if no setting is in sight
        return named if named[1:] or table.scheduled else []
    settings = [name for name in lrs if _SETTINGS.match(name)]
    if len(settings) == 1 and all(PLAIN_LR.fullmatch(last_part(name)) for name in lrs):
        return settings
    are_copies = all(table.floats(name).equals(table.floats(lrs[0])) for name in lrs)
    return lrs[:1] if are_copies else lrs


def _losses(numeric: list[str], objectives: dict[str, bool]) -> list[str]:
    if objectives:
        return ["value"] if "value" in objectives else list(objectives)
    results = [name for name in numeric if is_result(name, None)]
    held_out = [name for name in results if LOSS.search(name.lower())]
    held_out = [name for name in held_out if _VALIDATION.search(name.lower())]
    return held_out if len(held_out) == 1 and "score" not in results else results


def _keras_objective(texts: dict[str, pl.Series]) -> dict[str, bool]:
    """KerasTuner's `score` is a copy of one of its metrics, each of which states its direction."""
    for name, direction in texts.items() if "score" in texts else ():
        values = texts.get(name.removesuffix("direction") + "observations.value")
        if values is not None and (values.str.strip_chars("[]") == texts["score"]).any():
            return {"score": "max" in direction}
    return {}


def _roles(
    settings: dict[str, pl.Series], lrs: pl.Series, numeric: list[str], is_of_runs: bool
) -> dict[str, Any]:
    """Give a role to each column that tells runs apart which the earlier ones do not."""

    def distinct(*columns: pl.Series) -> int:
        return pl.DataFrame({str(i): column for i, column in enumerate(columns)}).n_unique()

    roles: dict[str, str] = {}
    flags: dict[str, list[str]] = {}
    chosen = [lrs.clear(lrs.len())]
    for name in settings:
        named = (role for role, form in _ROLES.items() if re.fullmatch(form, last_part(name)))
        roles[name] = next(named, "open" if name in numeric and not is_size(name) else "by")
        # Two or three epochs may be a log's, or the lengths of separate runs.
        is_doubtful = (
            last_part(name) == "epoch" and not is_of_runs and settings[name].n_unique() < 4
        )
        roles[name] = "open" if is_doubtful else roles[name]
    for role in [role for role in _ORDER if role != "step" or not is_of_runs]:
        for name, text in ((name, settings[name]) for name in roles if roles[name] == role):
            # A column with about one lr for each of its values names runs, and not curves.
            pairs = distinct(text.drop_nulls(), lrs.filter(text.is_not_null()))
            is_id = role != "seed" and pairs < 1.5 * text.drop_nulls().n_unique()
            known = [*chosen, lrs] if role in ("step", "best_over") else chosen
            is_free = role in _SEVERAL or role not in flags
            if is_free and not is_id and distinct(*known, text) > distinct(*known):
                flags.setdefault(role, []).append(name)
                chosen.append(text)
    return {role: own if role in _SEVERAL else own[0] for role, own in flags.items()}
