"""Trying users' code on a tiny batch before a sweep starts, so that a mistake shows at once."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch

from explorer.catalog.task import GeneratedTask
from explorer.custom.options import Custom, CustomArchitecture
from explorer.custom.rehearsal import Rehearsal, profile
from explorer.custom.tracebacks import showing_user_errors
from explorer.kernels import Kernels
from explorer.models import PackInfo
from explorer.space import Curve, Trial
from explorer.training.pack import Pack
from explorer.training.recovery import not_packed


def preflight(curves: Iterable[Curve], files: Mapping[str, bytes]) -> list[str]:
    """Train users' classes for two tiny steps. Return warnings, or raise `InputError`."""
    notes: dict[tuple[str, str], str] = {}
    tried = set()
    for curve in sorted(curves, key=lambda curve: curve.memory or 0):
        if (key := (curve.task, curve.architecture, curve.optimizer)) in tried:
            continue
        tried.add(key)
        own = ", ".join(it.user_code.source for it in curve.components if isinstance(it, Custom))
        failure = f"{own} failed on a tiny batch of {curve.task.name}"
        if isinstance(curve.task, GeneratedTask) and curve.task.test_factor > 1:
            failure += ", where test_factor makes held-out sequences longer than training's"
        with showing_user_errors(failure):
            _two_steps(curve, files)
            if not isinstance(model := curve.architecture, CustomArchitecture):
                continue
            rehearsal = Rehearsal(info := PackInfo(curve.resolved(), files))
            if curve.optimizer.recurrent_lr_factor != 1:
                notes[model.name, "recurrent"] = (
                    f"recurrent_lr_factor does nothing for {model.name}: only the built-in "
                    "architectures say which of their parameters are recurrent."
                )
            if rehearsal.mixes_sequences():
                notes[model.name, "batch"] = (
                    f"{model.name} mixes the sequences of a batch, even in evaluation. Its inputs "
                    "are (batch, time, input): check for a missing batch_first=True."
                )
            if obstacle := profile(info).obstacle:
                notes[model.name, "packing"] = not_packed(curve, obstacle)
            if rehearsal.looks_ahead():
                notes[model.name, "causality"] = (
                    f"{model.name} looks into the future: its outputs change with later inputs, so "
                    "its losses may not be those of a causal model. Check for a missing mask, "
                    "padding on both sides, or a norm taken across time."
                )
    return list(notes.values())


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
