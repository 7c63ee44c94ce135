"""What Optuna is asked: the next setting to try, and which settings mattered."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from explorer.catalog.values import rounded
from explorer.space.adaptive import Range, Study

Setting = Mapping[str, Any]
# A setting that was tried, and its cost: lower is better.
Tried = tuple[Setting, float]

_TREES = 32


def propose(study: Study, study_id: str, past: Sequence[Tried]) -> dict[str, Any]:
    """The next round's setting. It depends on the curve, the round and `past` alone."""
    ranges, seed = dict(study.ranges), int(study_id, 16) % 2**31
    space = _distributions(ranges)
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
            rebuilt.add_trials(_trials(ranges, past))
        asked = rebuilt.ask(space).params
    setting = {
        name: span.choices[asked[name]] if span.choices else _within(span, asked[name])
        for name, span in ranges.items()
    }
    # Among choices alone, Optuna soon repeats itself.
    every = itertools.product(*(span.choices for span in ranges.values()))
    others = (dict(zip(ranges, values, strict=True)) for values in every)
    tried = [trial.params for trial in _trials(ranges, past)]
    return next(
        (
            it
            for it in itertools.chain([setting], others)
            if {name: span.place_of(it[name]) for name, span in ranges.items()} not in tried
        ),
        setting,
    )


def importances(ranges: Mapping[str, Range], tried: Sequence[Tried]) -> dict[str, float]:
    """Each setting's share of the cost's variance, by fANOVA (Hutter et al. 2014).

    Empty if the cost does not vary. Optuna would drop a cost that is not finite: cap them first.
    """
    costs = {cost for _, cost in tried}
    if len(costs) < 2 or not all(map(math.isfinite, costs)):
        return {}
    with quiet_optuna():
        study = optuna.create_study()
        study.add_trials(_trials(ranges, tried))
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=_TREES, seed=0)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(level)


def _within(span: Range, value: float) -> float:
    """Three digits, of the value or of a narrow range, are enough and can be typed again."""
    size = min(abs(value) or math.inf, span.max - span.min)
    return min(max(rounded(round(value, 2 - math.floor(math.log10(size)))), span.min), span.max)


def _distributions(ranges: Mapping[str, Range]) -> dict[str, BaseDistribution]:
    """Choices go by their index, since Optuna takes no pair as a value."""
    return {
        name: CategoricalDistribution(range(len(span.choices)))
        if span.choices
        else FloatDistribution(span.min, span.max, log=span.log)
        for name, span in ranges.items()
    }


def _trials(ranges: Mapping[str, Range], tried: Sequence[Tried]) -> list[optuna.trial.FrozenTrial]:
    space = _distributions(ranges)
    return [
        optuna.trial.create_trial(
            params={name: span.place_of(setting[name]) for name, span in ranges.items()},
            distributions=space,
            value=cost,
        )
        for setting, cost in tried
    ]
