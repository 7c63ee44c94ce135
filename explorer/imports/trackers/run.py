"""One run, or the part of it that one file describes: its settings, and its metrics by step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from explorer.imports.names import is_lr, normalized


class Damaged(Exception):
    """A file is cut short or corrupt, so the last value in it may not be the run's last."""


class Wanted(NamedTuple):
    """What the user asked for. `keep_short` keeps the runs that stopped before their end."""

    lr: str | None
    loss: str | None
    keep_short: bool = False


class Logged(NamedTuple):
    """What is kept of a metric: its last value and step, and for an lr, whether it changed."""

    value: Any
    step: float | None
    is_peak: bool = False


@dataclass
class Run:
    wanted: Wanted
    place: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Logged] = field(default_factory=dict)
    # How the run ended, if the tracker says: a word that `runs` knows, such as crashed.
    state: str | None = None
    damage: str | None = None

    def log(self, name: str, steps: Sequence[Any], values: Sequence[Any]) -> None:
        """Record a metric's values, oldest first. An lr that follows a schedule gives its peak."""
        last = next((i for i in reversed(range(len(values))) if values[i] not in (None, "")), None)
        if last is None:
            return
        logged = Logged(values[last], number(steps[last]))
        if is_lr(name, self.wanted.lr):
            earlier = [self.metrics[name].value] if name in self.metrics else []
            lrs = {lr for value in (*earlier, *values) if (lr := number(value)) is not None}
            if len(lrs) > 1 or (earlier and self.metrics[name].is_peak):
                logged = Logged(max(lrs), logged.step, is_peak=True)
        self.metrics[name] = logged

    def log_rows(self, rows: Sequence[tuple[Any, dict[str, Any]]]) -> None:
        """Record a log of (step, metrics) rows, in which a metric may be missing from any row."""
        steps = [step for step, _ in rows]
        for name in dict.fromkeys(name for _, row in rows for name in row):
            self.log(name, steps, [row.get(name) for _, row in rows])

    @property
    def values(self) -> dict[str, Any]:
        """A setting hides a metric of the same name, as the peak lr does its schedule."""
        return {name: it.value for name, it in self.metrics.items()} | self.settings

    @property
    def has_lr(self) -> bool:
        return any(is_lr(name, self.wanted.lr) for name in (*self.settings, *self.metrics))

    def conflicts(self, other: "Run") -> list[str]:
        """The settings, and the metrics, to which the two give different values."""
        pairs = [(n, it, other.settings.get(n)) for n, it in self.settings.items()]
        pairs += [
            (n, it.value, other.metrics[n].value)
            for n, it in self.metrics.items()
            if n in other.metrics
        ]
        return [
            name for name, own, theirs in pairs if theirs is not None and not _same(own, theirs)
        ]

    def absorb(self, other: "Run", prefix: str = "") -> None:
        """Add what another file says about this run."""
        self.settings = other.settings | self.settings
        self.metrics = {prefix + name: it for name, it in other.metrics.items()} | self.metrics
        self.state, self.damage = self.state or other.state, self.damage or other.damage

    def record(self) -> dict[str, Any]:
        """The run as a row. `step` is where the loss was last logged."""
        if self.damage:
            return {"state": "damaged"}
        asked = normalized(self.wanted.loss or "")
        loss = next((it for name, it in self.metrics.items() if normalized(name) == asked), None)
        steps = [it.step for it in self.metrics.values() if it.step is not None]
        step = loss.step if loss and loss.step is not None else max(steps, default=None)
        state = "diverged" if self._has_diverged(loss) else self.state
        row = ({} if step is None else {"step": step}) | self.values
        return row | ({"state": state} if state else {})

    def _has_diverged(self, asked: Logged | None) -> bool:
        """A run that stops at a NaN may log it in its training loss alone, and then crash."""
        if asked and not _is_finite(asked.value):
            return True
        return any(
            "loss" in name.lower()
            and not _is_finite(it.value)
            and (asked is None or (it.step or 0) > (math.inf if asked.step is None else asked.step))
            for name, it in self.metrics.items()
        )


def number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None


def _is_finite(value: Any) -> bool:
    return math.isfinite(number(value) or 0)


def _same(a: Any, b: Any) -> bool:
    """One logger may keep in single precision what another keeps in double."""
    x, y = number(a), number(b)
    if x is None or y is None:
        return str(a).lower() == str(b).lower()
    return math.isclose(x, y, rel_tol=1e-6) or (math.isnan(x) and math.isnan(y))
