"""The training loop of one pack."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType

import numpy as np
import torch

from explorer.catalog import Training
from explorer.kernels import kernels_for
from explorer.space import Trial
from explorer.training.feed import BLOCK
from explorer.training.graph import ReplayedStep
from explorer.training.pack import Pack
from explorer.training.record import Record
from explorer.training.selfcheck import fault_in_fast_path

REPLAYING_DEVICE = "cuda"
# Trimming a replayed pack means recording its step again, so it waits for this share to be left.
RECORD_AGAIN_BELOW = 0.75


def train_pack(
    trials: Sequence[Trial],
    files: Mapping[str, bytes] = MappingProxyType({}),
    device: str = "cpu",
    kernels: str = "auto",
) -> Record:
    """Train trials that differ only in lr, seed and their optimizer's numbers, as one program."""
    started = time.perf_counter()
    curve, place = trials[0].curve.resolved(), torch.device(device)
    fast_card, note = place.type == REPLAYING_DEVICE and kernels == "auto", None
    if fast_card and (
        fault := fault_in_fast_path(curve.architecture, type(curve.optimizer), place)
    ):
        fast_card, kernels = False, "reference"
        note = (
            f"The CUDA path failed its check for {curve.architecture.name} ({fault}). "
            "The reference ran in its place, which is right but much slower."
        )
    pack = Pack(trials, files, kernels_for(place, kernels), place)
    tasks = [pack.feed.tasks[trial.seed] for trial in trials]
    record = Record(
        baseline=np.array([task.baseline for task in tasks]),
        target=np.array(
            [task.target if curve.task.target is None else curve.task.target for task in tasks]
        ),
        unit=np.array([task.loss_unit for task in tasks]),
        train_loss=np.full((curve.training.steps, len(trials)), np.nan),
        grad_norm=np.full((curve.training.steps, len(trials)), np.nan),
        parameters=pack.network.size,
        device=torch.cuda.get_device_name(place) if place.type == "cuda" else device,
        kernels=pack.call.kernels.NAME,
        note=note,
    )
    with _denormals_flushed():
        _run_steps(pack, curve.training, record, replayed=fast_card)
    record.seconds = time.perf_counter() - started
    return record


def _run_steps(pack: Pack, training: Training, record: Record, replayed: bool) -> None:
    """Train to the end, waiting for the device once for each block of steps."""
    train = ReplayedStep(pack.step) if replayed else pack.step
    columns = np.arange(len(pack.lr))
    # All trials of a seed start alike, so one of them is evaluated for the rest.
    _, firsts, of_seed = np.unique(pack.seed_of.cpu(), return_index=True, return_inverse=True)
    initial = pack.evaluate(torch.from_numpy(firsts).to(pack.lr.device))
    record.add_evaluation(0, columns, initial.cpu().numpy()[of_seed])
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
        rows = pack.alive[:, 0].nonzero()[:, 0]
        if not len(rows):
            return
        if len(rows) < len(columns) * (RECORD_AGAIN_BELOW if replayed else 1):
            pack.keep(rows)
            train = ReplayedStep(pack.step) if replayed else pack.step
            columns = columns[rows.cpu().numpy()]


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """A gradient that fades over many steps ends among the denormals, where a CPU crawls."""
    already = (torch.tensor(1e-40) * 1).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)
