"""The training loop of one pack."""

import pkgutil
import time
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
import torch

from explorer.catalog import PROBES, Training
from explorer.custom.code.options import CustomArchitecture
from explorer.errors import NotPackable, PathFailed
from explorer.kernels import Kernels
from explorer.models import PackInfo
from explorer.space import ProbeRequest, Trial
from explorer.training.causality import may_see_ahead, sees_ahead
from explorer.training.device import (
    denormals_flushed,
    fallback_note,
    full_precision,
    require_working,
    usable_path,
)
from explorer.training.feed import BLOCK
from explorer.training.graph import ReplayedStep
from explorer.training.pack import Pack
from explorer.training.probes import run_probe
from explorer.training.record import Record
from explorer.training.selfcheck import checked_path
from explorer.training.shared_state import observed

REPLAYING_DEVICE = "cuda"
# Dropping diverged trials means recording a new CUDA graph, so that waits until only this share of
# the pack is left.
RECORD_AGAIN_BELOW = 0.75


def train_pack(
    trials: Sequence[Trial],
    files: Mapping[str, bytes] = MappingProxyType({}),
    device: str = "cpu",
    kernels: str = "auto",
    falls_back: bool = True,
) -> Record:
    """Train trials that differ only in lr, seed and their optimizer's numbers, as one program.

    `kernels` is the fastest of `device.PATHS` that may be used. If it fails its check on a GPU, a
    safer one is taken if `falls_back`, and otherwise `PathFailed` is raised.
    """
    return train_and_return_pack(trials, files, device, kernels, falls_back)[0]


@full_precision()
def train_and_return_pack(
    trials: Sequence[Trial],
    files: Mapping[str, bytes],
    device: str,
    kernels: str,
    falls_back: bool = True,
) -> tuple[Record, Pack]:
    with observed(trials[0].curve.own_parts):
        return _train(trials, files, device, kernels, falls_back)


def _train(
    trials: Sequence[Trial], files: Mapping[str, bytes], device: str, kernels: str, falls_back: bool
) -> tuple[Record, Pack]:
    started = time.perf_counter()
    curve, place = trials[0].curve.resolved(), torch.device(device)
    request, notes = trials[0].probe_request, []
    is_gpu = place.type == REPLAYING_DEVICE
    path = usable_path(curve, kernels, is_gpu)
    if path == "reference" != kernels and _wants_kernels(PackInfo(curve, files, place)):
        path = "eager"
    if is_gpu and path != "reference":
        path, fault = checked_path(trials, files, place, path)
        if fault and not falls_back:
            raise PathFailed(fault, path)
        notes += [fallback_note(curve, fault, path)] if fault else []
    chosen = Kernels(place, path)
    pack = Pack(trials, files, chosen, place)
    tasks = [pack.feed.tasks[trial.seed] for trial in trials]
    record = Record(
        baseline=np.array([task.baseline for task in tasks]),
        target=np.array(
            [task.target if curve.task.target is None else curve.task.target for task in tasks]
        ),
        unit=np.array([task.loss_unit for task in tasks]),
        tested_unit=np.array([task.tested.loss_unit for task in tasks]),
        train_loss=np.full((curve.training.steps, len(trials)), np.nan),
        grad_norm=np.full((curve.training.steps, len(trials)), np.nan),
        parameters=pack.network.layout.size,
        state_size=pack.network.state_size(pack.task.length),
        hidden=pack.network.options.hidden,
        device=torch.cuda.get_device_name(place) if place.type == "cuda" else device,
        notes=notes,
        own_convolution=pack.network.own_convolution(pack.task.length),
    )
    # Building the pack may have imported a user's file that lowers the precision.
    with full_precision(), denormals_flushed():
        record.setup_seconds = time.perf_counter() - started
        _probe(pack, request, 0, np.arange(len(trials)), record)
        if request.needs_training:
            survivors = _run_steps(pack, curve.training, record, replayed=path == "auto")
            if len(survivors) and may_see_ahead(curve, pack.task):
                sequences = curve.training.steps * curve.training.batch_size
                record.saw_ahead = survivors[sees_ahead(pack, sequences)].tolist()
            _probe(pack, request, curve.training.steps, survivors, record)
    require_working(place)  # or the next pack would be blamed
    record.kernels = chosen.ran
    record.notes += [*pack.network.notes(), *chosen.fallbacks]
    record.seconds = time.perf_counter() - started
    return record, pack


def _wants_kernels(info: PackInfo) -> bool:
    model = info.curve.architecture
    return isinstance(model, CustomArchitecture) and pkgutil.resolve_name(model.wants_kernels)(info)


def _run_steps(pack: Pack, training: Training, record: Record, replayed: bool) -> np.ndarray:
    """Train, waiting for the device once a block. Return the trials that are left in the pack."""
    train = ReplayedStep(pack.step) if replayed else pack.step
    columns = np.arange(len(pack))
    firsts, copies = pack.one_of_each_seed()
    record.add_evaluation(0, columns, pack.evaluate(firsts).cpu().numpy()[copies])
    batches = pack.feed.block(0)
    for done in range(0, training.steps, BLOCK):
        figures, evaluations = [], {}
        for step, batch in enumerate(batches, done + 1):
            figures.append(train(batch))
            if step % training.eval_every == 0 or step == training.steps:
                evaluations[step] = pack.evaluate()
        batches = pack.feed.block(done // BLOCK + 1)  # while a GPU is still busy with this block
        record.add_steps(done, columns, torch.stack(figures).cpu().numpy())
        for step, evaluation in evaluations.items():
            record.add_evaluation(step, columns, evaluation.cpu().numpy())
        rows = pack.learner.alive[:, 0].nonzero()[:, 0]
        if not len(rows):
            return columns[:0]
        if len(rows) < len(columns) * (RECORD_AGAIN_BELOW if replayed else 1):
            pack.keep(rows)
            train = ReplayedStep(pack.step) if replayed else pack.step
            columns = columns[rows.cpu().numpy()]
    return columns


def _probe(
    pack: Pack, request: ProbeRequest, step: int, columns: np.ndarray, record: Record
) -> None:
    for name, stage in request.probes:
        if len(columns) and stage == ("end" if step else "start"):
            try:
                with pack.aside():
                    record.add_readings(name, step, columns, run_probe(pack, PROBES[name], step))
            except NotPackable:
                raise
            except Exception as error:  # a probe must not cost a trial its result
                require_working(pack.seed_of.device, error)
                record.notes.append(
                    f"The probe {name} failed, and the next run tries again: {error}"
                )
