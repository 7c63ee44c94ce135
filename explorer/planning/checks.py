"""The checks before a sweep that need its components to be built, and so import torch."""

from collections.abc import Mapping, Sequence

from explorer.catalog.architecture import MOST_ONE_HOT
from explorer.catalog.file_tasks import Arrays
from explorer.errors import InputError
from explorer.planning.pending import PackGroup
from explorer.space import Curve, SearchSpace


def check_components(groups: Sequence[PackGroup], space: SearchSpace) -> list[str]:
    """Raise `InputError` for trials that cannot run, and return notes on those that can."""
    wanted = (pending.curve for group in groups for pending in group.members)
    untried = [curve for curve in wanted if any(part.needs_preflight for part in curve.components)]
    notes = _try_out(untried, space) if untried else []
    for curve in (group.curve for group in groups):
        model, is_wide = curve.architecture, curve.task.most_symbols > MOST_ONE_HOT
        if model.parameters or model.tie_embeddings or is_wide or isinstance(curve.task, Arrays):
            _check_built(curve, space.files)
    return notes


def _check_built(curve: Curve, files: Mapping[str, bytes]) -> None:
    from explorer.tasks import build_task
    from explorer.training.cost import estimate_cost

    estimate_cost(curve, files)  # refuses a model that cannot be built for its task
    if isinstance(task := curve.task, Arrays) and not build_task(task, 0, 0, files).baseline:
        raise InputError(
            f"{task.path}: The sequences that would be scored are all of one class. Raise "
            "held_out or eval_size, or add sequences of the rarer classes."
        )


def _try_out(curves: list[Curve], space: SearchSpace) -> list[str]:
    """Refuse a user's code that fails on a tiny batch, unless a tuned setting is the cause."""
    from explorer.custom.checks.preflight import preflight

    try:
        return preflight(curves, space.files)
    except InputError:
        if not any(curve.round for curve in curves):
            raise
    declared = {curve.study_id: curve for curve, *_ in space.distinct_curves}
    return preflight(
        [declared[curve.study_id] if curve.round else curve for curve in curves], space.files
    )
