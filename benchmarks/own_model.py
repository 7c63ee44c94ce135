"""A user's plain GRU cell: packed through torch.func, and one trial at a time in a plain loop.

Then a whole model on `explorer.ops`, alone and in a pack, on the kernels and on the reference.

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
from tests.support.layers import OnOps
from tests.support.own_code import PlainGru, TorchCell

WORKLOAD, ALONE = Workload("", 16, 16, 64), 3
OPS_TRAINING = {"steps": 32, "batch_size": WORKLOAD.batch}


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


def step_on_ops(count: int, kernels: str) -> float:
    """The milliseconds of one trial's step in a pack of `count`: the least of three runs."""
    entry = {"name": OnOps, "hidden": 32, "heads": 2, "layers": 4}
    space = load_space(WORKLOAD.space(1) | {"architecture": entry, "training": OPS_TRAINING})
    trials = [Trial(next(space.curves()), 1e-3, 0)] * count
    records = [train_pack(trials, space.files, kernels=kernels) for _ in range(3)]
    seconds = min(record.seconds - record.setup_seconds for record in records)
    return 1000 * seconds / OPS_TRAINING["steps"] / count


if __name__ == "__main__":
    dedicate_process()
    torch.set_flush_denormal(True)
    for model in PlainGru, TorchCell:
        ours, theirs = packed(model), alone(model)
        print(f"{model.__name__}: {ours:.2f}/s packed, {theirs:.2f}/s alone: {ours / theirs:.1f}×")
    for count in 1, 4:
        fast, plain = (step_on_ops(count, kernels) for kernels in ("auto", "reference"))
        print(f"OnOps, {count} at once: {fast:.0f} ms a step, {plain:.0f} on the reference")
