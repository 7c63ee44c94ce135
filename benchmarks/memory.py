"""The GPU memory that a pack takes, over the planner's estimate, for every architecture.

python -m benchmarks.memory
"""

import gc

import torch

from explorer.catalog import CATALOG
from explorer.space import Trial, load_space
from explorer.training import train_pack
from explorer.training.cost import estimate_cost
from explorer.training.process import dedicate_process

BUDGET, LRS = 2 << 30, 16
# By its column's title: the task, memory and batch size.
WORKLOADS = {
    "`adding`, 128/32": ("adding", 128, 32),
    "`teacher_student`, 32/16": ("teacher_student", 32, 16),
    "Recall of 256 values, 64/64": ({"name": "associative_recall", "values": 256}, 64, 64),
}


def taken_over_estimate(architecture: object, task: object, memory: int, batch: int) -> float:
    """All that torch reserves for a pack planned for `BUDGET`, with its graph and evaluations."""
    training = {"steps": 20, "batch_size": batch, "eval_every": 10}
    space = {"task": task, "memory": memory, "lr": [1e-5], "training": training}
    curve = next(load_space(space | {"architecture": architecture, "optimizer": "adam"}).curves())
    cost = estimate_cost(curve, {}).on("cuda")
    count = cost.trials_within(BUDGET, LRS)
    trials = [Trial(curve, 1e-6 * (1 + index % LRS), index // LRS) for index in range(count)]
    train_pack(trials[:2], device="cuda")  # the libraries' workspaces belong to no pack
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    train_pack(trials, device="cuda")
    return (torch.cuda.max_memory_reserved() - before) / cost.bytes(count, trials[-1].seed + 1)


def main() -> None:
    dedicate_process()
    print(f"| Task, memory/batch | {' | '.join(WORKLOADS)} |\n|---|{'--:|' * len(WORKLOADS)}")
    for name in CATALOG["architecture"]:
        ratios = [f"{taken_over_estimate(name, *workload):.2f}" for workload in WORKLOADS.values()]
        print(f"| `{name}` | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
