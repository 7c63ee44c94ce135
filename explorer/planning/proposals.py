"""Asking Optuna for the next setting of a tuned curve."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import optuna

from explorer.analysis.curves.studies import Tried, as_trials, distributions, quiet_optuna
from explorer.catalog.values import rounded
from explorer.space.adaptive import Range, Study


def propose(study: Study, study_id: str, past: Sequence[Tried]) -> dict[str, Any]:
    """The next round's setting. It depends on the curve, the round and `past` alone."""
    ranges, seed = dict(study.ranges), int(study_id, 16) % 2**31
    space = distributions(ranges)
    with quiet_optuna():
        if study.sampler == "qmc":
            # One sequence for all rounds, which the sampler counts through by itself.
            sampler = optuna.samplers.QMCSampler(scramble=True, seed=seed)
            rebuilt = optuna.create_study(sampler=sampler)
            for _, cost in past:
                rebuilt.tell(rebuilt.ask(space), cost)
        else:
            kind = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
            rebuilt = optuna.create_study(sampler=kind[study.sampler](seed=seed + len(past)))
            rebuilt.add_trials(as_trials(ranges, past))
        asked = rebuilt.ask(space).params
    setting = {
        name: span.choices[asked[name]] if span.choices else _within(span, asked[name])
        for name, span in ranges.items()
    }
    # If every range is a list of choices, Optuna soon repeats a setting. Take an untried one then.
    every = itertools.product(*(span.choices for span in ranges.values()))
    others = (dict(zip(ranges, values, strict=True)) for values in every)
    tried = [trial.params for trial in as_trials(ranges, past)]
    return next(
        (
            candidate
            for candidate in itertools.chain([setting], others)
            if {name: span.place_of(candidate[name]) for name, span in ranges.items()} not in tried
        ),
        setting,
    )


def _within(span: Range, value: float) -> float:
    """Round to three digits, or more in a narrow range, so that a user can retype the value."""
    size = min(abs(value) or math.inf, span.max - span.min)
    return min(max(rounded(round(value, 2 - math.floor(math.log10(size)))), span.min), span.max)
