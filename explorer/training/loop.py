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
from explorer.training.feed import BLOCK, Feed
from explorer.training.pack import Pack
from explorer.training.record import Record


def train_pack(
    trials: Sequence[Trial],
    files: Mapping[str, bytes] = MappingProxyType({}),
    device: str = "cpu",
    kernels: str = "auto",
) -> Record:
    """Train trials that differ only in lr, seed and their optimizer's numbers, as one program."""
    started = time.perf_counter()
    curve, place = trials[0].curve.resolved(), torch.device(device)
    feed = Feed(curve, sorted({trial.seed for trial in trials}), files, place)
    pack = Pack(trials, feed, kernels_for(place, kernels), place)
    tasks = [feed.tasks[trial.seed] for trial in trials]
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
    )
    with _denormals_flushed():
        _train(pack, curve.training, record)
    record.seconds = time.perf_counter() - started
    return record


def _train(pack: Pack, training: Training, record: Record) -> None:
    columns = np.arange(len(pack.lr))
    # All trials of a seed start alike, so one of them is evaluated for the rest.
    _, firsts, of_seed = np.unique(pack.seed_of.cpu(), return_index=True, return_inverse=True)
    initial = pack.evaluate(torch.from_numpy(firsts).to(pack.lr.device))
    record.add_evaluation(0, columns, initial.cpu().numpy()[of_seed])
    batches = pack.feed.block(0)
    for done in range(0, training.steps, BLOCK):
        figures, evaluations = [], {}
        for step, batch in enumerate(batches, done + 1):
            figures.append(pack.step(batch))
            if step % training.eval_every == 0 or step == training.steps:
                evaluations[step] = pack.evaluate()
        batches = pack.feed.block(done // BLOCK + 1)  # while a GPU is still busy with this block
        record.add_steps(done, columns, torch.stack(figures).cpu().numpy())
        for step, evaluation in evaluations.items():
            record.add_evaluation(step, columns, evaluation.cpu().numpy())
        rows = pack.alive[:, 0].nonzero()[:, 0]
        if not len(rows):
            return
        if len(rows) < len(columns):
            pack.keep(rows)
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
