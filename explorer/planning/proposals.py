"""Asking Optuna for the next setting of a tuned curve."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import optuna

from explorer.analysis.curves.studies import Tried, as_trials, distributions, quiet_optuna
from explorer.catalog.values import rounded
from explorer.space.adaptive import Range, Study
from explorer.space.trial import digest

# As in Optuna, TPE starts with this many random rounds.
_RANDOM_ROUNDS = 10


def propose(study: Study, past: Sequence[Tried]) -> dict[str, Any]:
    """The next round's setting. It depends on the ranges and `past` alone.

    So the methods of a comparison share their random draws, and none wins by luckier ones.
    """
    ranges = dict(study.ranges)
    space = distributions(ranges)
    with quiet_optuna():
        if study.sampler == "qmc":
            # One sequence for all rounds, which the sampler counts through by itself.
            rebuilt = optuna.create_study(sampler=optuna.samplers.QMCSampler(scramble=True, seed=0))
            for _, cost in past:
                rebuilt.tell(rebuilt.ask(space), cost)
            asked = rebuilt.ask(space).params
        elif study.sampler == "tpe" and len(past) >= _RANDOM_ROUNDS:
            rebuilt = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=len(past)))
            rebuilt.add_trials(as_trials(ranges, past))
            asked = rebuilt.ask(space).params
        else:
            # Each range has its own stream, which neither its name nor the other ranges move.
            asked, seen = {}, Counter[Range]()
            for name, span in ranges.items():
                seen[span] += 1
                seed = int(digest([span.declared(), seen[span], len(past)]), 16) % 2**31
                drawing = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=seed))
                asked |= drawing.ask({name: space[name]}).params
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
