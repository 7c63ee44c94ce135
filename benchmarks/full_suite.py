"""Trials an hour at the sizes of the suite `full`, for Explorer and for one-at-a-time torch.nn.

python -m benchmarks.full_suite [--device cpu] [--models NAME ...] [--memories N ...]

Some dozens of a trial's 5,000 steps are timed, without set-up or evaluation, and the rest are taken
to cost the same. A pack holds the 45 trials that start a curve, or as many of them as fit.
"""

import argparse
import gc
import multiprocessing
import sys
import time
from collections.abc import Callable

import torch
from torch import nn

from benchmarks import peer
from explorer.space import Curve, Trial, load_space
from explorer.training.cost import estimate_cost, pack_budget
from explorer.training.device import full_precision
from explorer.training.graph import ReplayedStep
from explorer.training.loop import train_and_return_pack
from explorer.training.pack import Pack
from explorer.training.process import dedicate_process

# These repeat search_spaces/field_full.yaml, which a machine with no YAML parser cannot read. Every
# step of this task is scored, so that neither side can skip any.
TASK = {"name": "teacher_student", "max_angle": 0.3141592654, "target": 0.1}
BLOCKS = {"parameters": 68000, "layers": 2, "convolution": 4, "feed_forward": 2}
BLOCKS |= {"residual": True, "block_norm": "rms"}
STEPS, BATCH, LRS, SEEDS, MEMORIES = 5000, 32, 9, 5, [64, 256, 1024]
IN_TORCH_NN = ["lstm", "attention"]
OTHERS = [
    *("gated_deltanet", "mamba2", "gla", "mamba", "deltanet", "linear_attention", "mlstm"),
    *("slstm", "min_gru", "rg_lru", "s4d", "lru", "kda", "delta_product", "mamba3"),
]
HEADER = """\
| Model | Memory | Hidden | Pack | Path | Ours, trials/hour | Peer, trials/hour | Ratio \
| Step's time over the planner's guess |
|---|--:|--:|--:|---|--:|--:|--:|--:|"""


def curve_of(model: str, memory: int, steps: int = STEPS) -> Curve:
    space = {"task": TASK | {"eval_size": BATCH}, "memory": memory, "lr": [1e-5]}
    space |= {"architecture": {"name": model, **BLOCKS}, "optimizer": {"name": "adamw", "clip": 1}}
    return next(load_space(space | {"training": {"steps": steps, "batch_size": BATCH}}).curves())


def step_seconds(step: Callable[[], torch.Tensor], seconds: float) -> float:
    """The first two steps are not timed, because they compile and record."""
    step(), step().cpu()
    count, started = 0, time.perf_counter()
    while not count or time.perf_counter() - started < seconds:
        burst = max(count, 1)  # the device is waited for only after a burst, as in training
        [step() for _ in range(burst)][-1].cpu()
        count += burst
    return (time.perf_counter() - started) / count


def peers_step(model: str, pack: Pack) -> Callable[[], torch.Tensor]:
    task, device = pack.task, pack.seed_of.device
    sizes = pack.network.options.hidden, task.input_size, task.output_size
    module = peer.in_blocks(model, *sizes).to(device)
    if sum(map(torch.numel, module.parameters())) != pack.network.layout.size:
        raise SystemExit(f"The peer's {model} has another size, so the work is not the same.")
    optimizer = torch.optim.AdamW(module.parameters(), 1e-5, fused=True)
    batch = pack.feed.block(0)[0]
    inputs, targets = (
        batch[name][0].transpose(0, 1).contiguous() for name in ("inputs", "targets")
    )

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(module(inputs)[:, -targets.shape[1] :], targets)
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimizer.step()
        return loss.detach()

    return step


def row(model: str, memory: int, device: str, seconds: float) -> str:
    cost = estimate_cost(curve_of(model, memory), {}).on(device)
    size = min(cost.trials_within(pack_budget(device, 1.0), LRS), LRS * SEEDS)
    brief = curve_of(model, memory, steps=1)
    trials = [Trial(brief, 1e-6 * (1 + index % LRS), index // LRS) for index in range(size)]
    # A step as a sweep takes it compiles and checks the kernels, and notes any fallback.
    record, pack = train_and_return_pack(trials, {}, device, "auto")
    is_replayed = device == "cuda" and not any("CUDA path failed" in note for note in record.notes)
    step, batch = ReplayedStep(pack.step) if is_replayed else pack.step, pack.feed.block(0)[0]
    with full_precision():
        ours = step_seconds(lambda: step(batch), seconds)
    rate, against = 3600 * size / (ours * STEPS), "|"
    if model in IN_TORCH_NN:
        theirs = 3600 / (step_seconds(peers_step(model, pack), seconds) * STEPS)
        against = f"{theirs:,.1f} | {rate / theirs:.1f}×"
    path = " ".join([record.kernels, *record.notes])
    return (
        f"| `{model}` | {memory} | {record.hidden} | {size} | {path} | {rate:,.1f} | {against} "
        f"| {ours * STEPS / cost.seconds(size):.2f} |"
    )


def print_rows(model: str, memories: list[int], device: str, seconds: float) -> None:
    dedicate_process()
    torch.set_flush_denormal(True)
    for memory in memories:
        print(row(model, memory, device, seconds), flush=True)
        gc.collect()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--models", nargs="+", default=IN_TORCH_NN + OTHERS)
    parser.add_argument("--memories", nargs="+", type=int, default=MEMORIES)
    parser.add_argument("--seconds", type=float, default=2, help="for each side of each row")
    options = parser.parse_args()
    print(HEADER, flush=True)
    # Each model has a process of its own, so that a fault of the GPU costs no other its rows.
    statuses = []
    for model in options.models:
        job = model, options.memories, options.device, options.seconds
        process = multiprocessing.get_context("spawn").Process(target=print_rows, args=job)
        process.start()
        process.join()
        statuses.append(process.exitcode)
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
