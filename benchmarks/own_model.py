"""A user's plain GRU cell: packed through torch.func, and one trial at a time in a plain loop.

python -m benchmarks.own_model
"""

import time

import torch

from benchmarks.workload import EVAL_EVERY, EVAL_SIZE, LRS, STEPS, Workload
from explorer.custom.checks.packing import profile
from explorer.models import PackInfo
from explorer.space import Trial, load_space
from explorer.tasks import build_task
from explorer.tasks.streams import stream
from explorer.training import train_pack
from explorer.training.process import dedicate_process
from tests.support.own_code import PlainGru, TorchCell

WORKLOAD, ALONE = Workload("", 16, 16, 64), 3


def packed(model: type) -> float:
    space = load_space(WORKLOAD.space(1) | {"architecture": {"name": model, "hidden": 16}})
    trials = [Trial(next(space.curves()), lr, 0) for lr in LRS]
    profile(PackInfo(trials[0].curve.resolved(), space.files))
    started = time.perf_counter()
    train_pack(trials, space.files)
    return len(trials) / (time.perf_counter() - started)


def alone(model: type) -> float:
    curve = next(load_space(WORKLOAD.space(1) | {"architecture": "gru"}).curves()).resolved()
    task, rng = build_task(curve.task, curve.memory, 0, {}), stream(0, "benchmark")
    sizes = [WORKLOAD.batch] * STEPS + [EVAL_SIZE]
    *batches, held_out = (
        [torch.from_numpy(array).float() for array in task.sample(rng, size)] for size in sizes
    )
    started = time.perf_counter()
    for lr in LRS[:ALONE]:
        module = model(task.input_size, task.output_size, 16)
        optimizer = torch.optim.Adam(module.parameters(), lr, fused=True)
        for step, (inputs, targets) in enumerate(batches, 1):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(module(inputs)[:, -1:], targets).backward()
            optimizer.step()
            if step % EVAL_EVERY == 0:
                with torch.no_grad():
                    torch.nn.functional.mse_loss(module(held_out[0])[:, -1:], held_out[1])
    return ALONE / (time.perf_counter() - started)


if __name__ == "__main__":
    dedicate_process()
    torch.set_flush_denormal(True)
    for model in PlainGru, TorchCell:
        ours, theirs = packed(model), alone(model)
        print(f"{model.__name__}: {ours:.2f}/s packed, {theirs:.2f}/s alone: {ours / theirs:.1f}×")
