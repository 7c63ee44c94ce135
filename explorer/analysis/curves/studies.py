"""Tried settings as an Optuna study, and which of the settings mattered."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from explorer.space.adaptive import Range

Setting = Mapping[str, Any]
# A setting that was tried, and its cost: lower is better.
Tried = tuple[Setting, float]

_TREES = 32


def importances(ranges: Mapping[str, Range], tried: Sequence[Tried]) -> dict[str, float]:
    """Each setting's share of the cost's variance, by fANOVA (Hutter et al. 2014).

    Empty if the cost does not vary. Optuna would drop a cost that is not finite: cap them first.
    """
    costs = {cost for _, cost in tried}
    if len(costs) < 2 or not all(map(math.isfinite, costs)):
        return {}
    with quiet_optuna():
        study = optuna.create_study()
        study.add_trials(as_trials(ranges, tried))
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


def distributions(ranges: Mapping[str, Range]) -> dict[str, BaseDistribution]:
    """A choice is represented by its index, since Optuna does not accept tuples as values."""
    return {
        name: CategoricalDistribution(range(len(span.choices)))
        if span.choices
        else FloatDistribution(span.min, span.max, log=span.log)
        for name, span in ranges.items()
    }


def as_trials(
    ranges: Mapping[str, Range], tried: Sequence[Tried]
) -> list[optuna.trial.FrozenTrial]:
    space = distributions(ranges)
    return [
        optuna.trial.create_trial(
            params={name: span.place_of(setting[name]) for name, span in ranges.items()},
            distributions=space,
            value=cost,
        )
        for setting, cost in tried
    ]
