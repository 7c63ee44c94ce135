"""Trying users' code on a tiny batch before a sweep starts, so that a mistake shows at once."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import torch

from explorer.catalog import Architecture
from explorer.catalog.task import GeneratedTask
from explorer.custom.checks.causality import looks_ahead, mixes_sequences
from explorer.custom.checks.optimizers import check_optimizer
from explorer.custom.checks.packing import profile
from explorer.custom.checks.rehearsal import NEAR, Rehearsal
from explorer.custom.code.options import Custom, own_parts
from explorer.custom.code.tracebacks import showing_user_errors
from explorer.errors import SAW_AHEAD, InputError
from explorer.kernels import Kernels
from explorer.models import PackInfo, build_network
from explorer.space import Curve, Trial
from explorer.tasks import build_task
from explorer.training.pack import Pack
from explorer.training.recovery import not_packed
from explorer.training.shared_state import observed

# Only one memory from here up is tried, since that may be slow. The trials check the others.
_LONGEST_MEMORY = 1024


def preflight(curves: Iterable[Curve], files: Mapping[str, bytes]) -> list[str]:
    """Train users' classes for two tiny steps. Return warnings, or raise `InputError`."""
    notes: dict[tuple[str, str], str] = {}
    tried: set[object] = set()

    def is_new(*key: object) -> bool:
        count = len(tried)
        tried.add(key)
        return len(tried) > count

    for curve in sorted(curves, key=lambda curve: curve.memory or 0):
        model, is_own_optimizer = curve.architecture, isinstance(curve.optimizer, Custom)
        own = ", ".join(part.user_code.source for part in curve.own_parts)
        failure = f"{own} failed on a tiny batch of {curve.task.name}"
        if isinstance(curve.task, GeneratedTask) and curve.task.test_factor > 1:
            failure += ", where test_factor makes held-out sequences longer than training's"
        with showing_user_errors(failure), observed(curve.own_parts):
            found: list[tuple[str, str]] = []
            if is_new(curve.task, model, curve.optimizer):
                _two_steps(curve, files)
                found += _findings(curve, model, files) if model.needs_preflight else ()
            memory = min(curve.memory or 0, _LONGEST_MEMORY)
            if model.needs_preflight and is_new(curve.task, model, memory):
                found += _leaks(curve, model, files)
            schedule = curve.training.schedule, curve.training.warmup > 1
            if is_own_optimizer and is_new(curve.study_id or curve.optimizer, schedule):
                check_optimizer(curve, files)
            notes |= {(model.name, topic): note for topic, note in found}
    return list(notes.values())


def own_convolution(curve: Curve, files: Mapping[str, bytes]) -> int:
    """The width of the filter over time that a user's mixer has of its own, or 0."""
    curve = curve.resolved()
    task = build_task(curve.task, curve.memory, 0, files)
    return build_network(task, PackInfo(curve, files)).own_convolution(task.length)


def _leaks(
    curve: Curve, model: Architecture, files: Mapping[str, bytes]
) -> Iterator[tuple[str, str]]:
    """Yield notes by topic, or refuse a layer that leaks even before it is trained."""
    curve, is_layer = curve.resolved(), model.has_roles
    # Explorer's own batch norm mixes sequences by design.
    bare = curve.architecture.without_batch_norm()
    rehearsal, leaks = Rehearsal(PackInfo(replace(curve, architecture=bare), files)), {}
    if mixes_sequences(rehearsal):
        axes = {"mixer": "time, hidden", "cell": "input"}.get(
            getattr(model, "key", ""), "time, input"
        )
        leaks["batch"] = (
            f"{model.name} mixes the sequences of a batch, even in evaluation. Its inputs are "
            f"(batch, {axes}): check for a missing batch_first=True."
        )
    if looks_ahead(rehearsal):
        leaks["causality"] = (
            f"{model.name} {SAW_AHEAD}: its outputs change with later inputs, so its "
            "losses may not be those of a causal model. Check for a missing mask, padding on both "
            "sides, or a norm taken across time."
        )
    if is_layer and leaks:
        advice = "If that is meant, put it in a whole model, under `name`."
        raise InputError(" ".join([*leaks.values(), advice]))
    yield from leaks.items()


def _findings(
    curve: Curve, model: Architecture, files: Mapping[str, bytes]
) -> Iterator[tuple[str, str]]:
    """Yield notes by topic, on what will not work as the user may expect."""
    curve, is_layer = curve.resolved(), model.has_roles
    rehearsal = Rehearsal(PackInfo(curve, files))
    if curve.optimizer.recurrent_lr_factor != 1 and not _has_recurrent_parameters(rehearsal):
        cause = "only mixers, cells and built-in architectures have recurrent parameters"
        cause = "mark its recurrent parameters with `_recurrent = True`" if is_layer else cause
        yield "recurrent", f"recurrent_lr_factor does nothing for {model.name}: {cause}."
    if obstacle := profile(PackInfo(curve, files)).obstacle:
        yield "packing", not_packed(curve, obstacle)
    for own in own_parts(model):
        arguments = {parameter.name for parameter in own.user_code.parameters[own.leading :]}
        for name in sorted(arguments & set(own.shared) & model.model_fields_set):
            note = (
                f"`{name}` is an option of the blocks around {own.name}, and does not reach its "
                "argument of that name. To set the argument, rename it."
            )
            yield name, note


def _has_recurrent_parameters(rehearsal: Rehearsal) -> bool:
    parameters = rehearsal.alone(NEAR).layout.parameters.values()
    return any(parameter.is_recurrent for parameter in parameters)


def _two_steps(curve: Curve, files: Mapping[str, bytes]) -> None:
    tiny = replace(
        curve,
        task=curve.task.model_copy(update={"eval_size": 3}),
        training=curve.training.model_copy(update={"steps": 2, "warmup": 0, "batch_size": 3}),
    )
    pack = Pack([Trial(tiny, 1e-6, 0)], files, Kernels(), torch.device("cpu"))
    pack.evaluate()
    for batch in pack.feed.block(0):
        pack.step(batch)
    pack.evaluate()
    _ = pack.task.baseline, pack.task.target
