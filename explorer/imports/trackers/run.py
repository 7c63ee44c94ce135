"""One run, or the part of it that one file describes: its settings, and its metrics by step."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from explorer.imports.names import STEPS, is_lr, is_named, is_result
from explorer.imports.trackers.paths import settings_in


class Damaged(Exception):
    """A file is cut short or corrupt, so the last value in it may not be the run's last."""


class Wanted(NamedTuple):
    """What the user asked for. `keep_short` keeps the runs that stopped before their end."""

    lr: str | None
    loss: str | None
    keep_short: bool = False
    # The columns that tell runs apart, such as the seed's.
    keys: frozenset[str] = frozenset()


class Logged(NamedTuple):
    """What is kept of a metric: its last value and step, and for an lr, whether it changed."""

    value: Any
    step: float | None
    is_peak: bool = False
    first_step: float | None = None


@dataclass(eq=False)
class Run:
    wanted: Wanted
    place: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Logged] = field(default_factory=dict)
    # How the run ended, if the tracker says: a word that `runs` knows, such as crashed.
    state: str | None = None
    damage: str | None = None
    # The names to which its files give different values.
    disputed: set[str] = field(default_factory=set)
    # Why one of its files cannot be told from a table of several runs.
    mixed: str | None = None
    # If one file holds several runs, these are they. They share its settings.
    inner: list["Run"] = field(default_factory=list)
    # A tracker's id, which a resumed run keeps.
    identity: str | None = None

    def log(self, name: str, steps: Sequence[Any], values: Sequence[Any]) -> None:
        """Record a metric's values, oldest first. An lr that follows a schedule gives its peak."""
        last = next((i for i in reversed(range(len(values))) if values[i] not in (None, "")), None)
        if last is None:
            return
        logged = Logged(values[last], number(steps[last]), first_step=number(steps[0]))
        if is_lr(name, self.wanted.lr):
            lrs = {lr for value in values if (lr := number(value)) is not None}
            logged = logged._replace(value=max(lrs), is_peak=True) if len(lrs) > 1 else logged
        self.metrics[name] = logged

    def restarts(self, earlier: "Run") -> bool:
        """Whether its log begins again at the step at which the earlier one began."""
        return any(
            metric.first_step == before.first_step != before.step
            for name, metric in self.metrics.items()
            if (before := earlier.metrics.get(name))
        )

    def resume(self, later: "Run") -> None:
        for name, metric in later.metrics.items():
            before = self.metrics.get(name, metric)
            if is_lr(name, self.wanted.lr) and (before.is_peak or before.value != metric.value):
                metric = metric._replace(
                    value=max(before.value, metric.value, key=float), is_peak=True
                )
            self.metrics[name] = metric._replace(first_step=before.first_step)
        self.settings |= later.settings
        self.state, self.damage = later.state, later.damage

    def log_rows(self, rows: Sequence[tuple[Any, dict[str, Any]]]) -> None:
        """Record a log of (step, metrics) rows, in which a metric may be missing from any row."""
        steps = [step for step, _ in rows]
        for name in dict.fromkeys(name for _, row in rows for name in row):
            self.log(name, steps, [row.get(name) for _, row in rows])

    @property
    def values(self) -> dict[str, Any]:
        """A setting hides a metric of its name, as the peak lr does its schedule.

        But the result and the step are what was logged, even beside a setting `loss: mse`.
        """
        logged = {name: metric.value for name, metric in self.metrics.items()}
        both = logged.keys() & self.settings.keys()
        kept = (key for key in both if key in STEPS or is_result(key, self.wanted.loss))
        return logged | self.settings | {name: logged[name] for name in kept}

    @property
    def has_lr(self) -> bool:
        names = (*self.settings, *self.metrics, *settings_in(self.place))
        return any(is_lr(name, self.wanted.lr) for name in names)

    @property
    def has_result(self) -> bool:
        """A file's own name may stand before the result's, as in `last.loss`."""
        stem, loss = PurePosixPath(self.place).stem, self.wanted.loss
        return any(
            (is_result(name, loss) or (loss and is_result(f"{stem}.{name}", loss)))
            and (number(value) is not None or str(value).startswith("["))
            for name, value in self.values.items()
        )

    @property
    def is_log(self) -> bool:
        return self.place.endswith((".csv", ".jsonl", ".ndjson", "events", "trainer_state.json"))

    def conflicts(self, other: "Run") -> list[str]:
        """The names to which the two give different values. An lr may be set, and also logged."""
        own, theirs = self.values, other.values
        return [
            name
            for name in (own.keys() & theirs.keys()) - {*STEPS, "_runtime", "_timestamp"}
            if not _same(own[name], theirs[name])
            and (
                (name in self.settings) == (name in other.settings)
                or (
                    is_result(name, self.wanted.loss)
                    and None not in map(number, (own[name], theirs[name]))
                )
            )
        ]

    def absorb(self, other: "Run", prefix: str = "") -> None:
        """Add what another file says about this run."""
        self.settings = other.settings | self.settings
        self.metrics = {
            prefix + name: metric for name, metric in other.metrics.items()
        } | self.metrics
        self.state, self.damage = self.state or other.state, self.damage or other.damage
        self.mixed = self.mixed or other.mixed
        self.disputed |= other.disputed

    def inheriting(self, above: "Run") -> "Run":
        """An lr at the top is a default. Lower down it may be the setting, and its own the last."""
        for name in above.settings.keys() & self.settings.keys() if above.place != "." else ():
            if is_lr(name, None):
                shared, own = above.settings[name], self.settings[name]
                self.settings |= {f"shared.{name}": shared, f"own.{name}": own}
                self.disputed |= set() if _same(shared, own) else {name}
        self.settings = above.settings | self.settings
        return self

    def record(self) -> dict[str, Any]:
        """The run as a row. `step` is where the loss was last logged."""
        if self.damage:
            return {"state": "damaged"}
        if self.state == "mixed" or (self.mixed and not self.has_result):
            return {"state": "mixed"}
        asked = (name for name in self.metrics if is_named(name, self.wanted.loss))
        loss = self.metrics.get(min(asked, key=lambda name: name != self.wanted.loss, default=""))
        steps = [metric.step for metric in self.metrics.values() if metric.step is not None]
        step = loss.step if loss and loss.step is not None else max(steps, default=None)
        state = "diverged" if self._has_diverged(loss) else self.state
        row = {name: value for name, value in self.values.items() if name not in self.disputed}
        row |= {} if step is None else {"step": step}
        return row | ({"state": state} if state else {})

    def _has_diverged(self, asked: Logged | None) -> bool:
        """A run that stops at a NaN may log it in its training loss alone, and then crash."""
        if asked and not _is_finite(asked.value):
            return True
        return any(
            "loss" in name.lower()
            and not re.search("test|val", name.lower())
            and not _is_finite(metric.value)
            and (
                asked is None
                or (metric.step or 0) > (math.inf if asked.step is None else asked.step)
            )
            for name, metric in self.metrics.items()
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
