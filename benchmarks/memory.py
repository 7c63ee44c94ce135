"""The memory that a pack takes, over the planner's estimate, for every architecture.

python -m benchmarks.memory [--device cpu] [--models NAME ...]
"""

import argparse
import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path

import torch

from explorer.catalog import LAYER_KINDS
from explorer.space import Trial, load_space
from explorer.training import train_pack
from explorer.training.cost import CPU_PACK_BYTES, estimate_cost
from explorer.training.device import usable_path
from explorer.training.process import dedicate_process
from explorer.training.selfcheck import checked_path

BUDGETS, LRS = {"cpu": CPU_PACK_BYTES, "cuda": 2 << 30}, 16
# The hidden size and the length: the usual ones, and ten times each.
SIZES = [(32, 64), (320, 64), (32, 640)]
# One task scores only the last step, and the other every step.
TASKS = ["adding", "teacher_student"]


def space_of(model: str, task: str, hidden: int, length: int) -> dict:
    entry = {"name": task} | ({} if task == "adding" else {"length": length})
    space = {"task": entry, "memory": length, "lr": [1e-6], "seeds": 1, "optimizer": "adam"}
    return space | {"architecture": {"name": model, "hidden": hidden}}


def taken_over_estimate(space: dict, device: str) -> float:
    """The peak of a pack that is as large as the planner allows, with its graph and evaluations."""
    brief = {
        "task": space["task"] | {"eval_size": 64},
        "training": {"steps": 3 if device == "cuda" else 2},
    }
    curve = next(load_space(space | brief).curves())
    cost = estimate_cost(curve, {}).on(device)
    count = cost.trials_within(BUDGETS[device], LRS)
    trials = [Trial(curve, 1e-7 * (1 + index % LRS), index // LRS) for index in range(count)]
    # Compiled code and the libraries' workspaces belong to no pack.
    tiny = brief | {
        "training": {"steps": 1, "batch_size": 2},
        "task": brief["task"] | {"eval_size": 2},
    }
    train_pack([Trial(next(load_space(space | tiny).curves()), 1e-7, 0)], device=device)
    if device == "cuda":  # nor does the check, whose reference trial may be larger than the pack
        checked_path(trials, {}, torch.device(device), usable_path(curve, "auto"))
    gc.collect()
    measure = gpu_peak if device == "cuda" else process_peak
    return measure(lambda: train_pack(trials, device=device)) / cost.bytes(
        count, trials[-1].seed + 1
    )


def gpu_peak(work: Callable[[], object]) -> int:
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    work()
    return torch.cuda.max_memory_reserved() - before


def process_peak(work: Callable[[], object]) -> int:
    """How far the work raises this process's resident memory, as Linux counts it."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak()
    work()
    return peak() - before


def print_table(models: list[str], ratio: Callable[[dict], float]) -> None:
    cases = [(task, *size) for task in TASKS for size in SIZES]
    titles = " | ".join(f"`{task}` {hidden}/{length}" for task, hidden, length in cases)
    print(f"| Hidden/length | {titles} |\n|---|{'--:|' * len(cases)}")
    found = []
    for model in models:
        found += (ratios := [ratio(space_of(model, *case)) for case in cases])
        print(f"| `{model}` | {' | '.join(f'{value:.2f}' for value in ratios)} |", flush=True)
    print(f"\nFrom {min(found):.2f} to {max(found):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(BUDGETS), default="cuda")
    parser.add_argument("--models", nargs="+", default=list(LAYER_KINDS))
    options = parser.parse_args()
    dedicate_process()
    print_table(options.models, lambda space: taken_over_estimate(space, options.device))


if __name__ == "__main__":
    main()
