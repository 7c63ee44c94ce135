"""What a training step of each architecture costs, on the fast kernels and on the reference.

python -m benchmarks.architectures [cpu | cuda]
"""

import sys

from benchmarks.workload import Workload
from explorer.catalog import LAYER_KINDS
from explorer.space import Trial, load_space
from explorer.training import train_pack
from explorer.training.cost import estimate_cost, pack_budget
from explorer.training.process import dedicate_process

STEPS, MOST_TRIALS = 16, {"cpu": 32, "cuda": 256}
VARIANTS = {"lstm": [{}, *({"norm": norm} for norm in ("weight", "layer", "batch"))]}


def step_cost(name: str, options: dict, device: str, kernels: str) -> tuple[float, int]:
    """Return the least milliseconds per step and trial of three runs, and the parameter count."""
    space = Workload(name, 32, 16, 64).space(1, STEPS, **options)
    space["task"]["eval_size"] = 1
    curve = next(load_space(space).curves())
    cost = estimate_cost(curve, {}).on(device, kernels)
    size = min(cost.trials_within(pack_budget(device, 1), 32), MOST_TRIALS[device])
    records = [train_pack([Trial(curve, 1e-4, 0)] * size, {}, device, kernels) for _ in range(3)]
    return min(record.seconds for record in records) / STEPS / size * 1e3, records[0].parameters


if __name__ == "__main__":
    dedicate_process()
    print("| Architecture | Parameters | Fast, ms | Reference, ms |\n|---|--:|--:|--:|")
    for name in LAYER_KINDS:
        for options in VARIANTS.get(name, [{}]):
            (fast, parameters), (plain, _) = (
                step_cost(name, options, (sys.argv[1:] or ["cpu"])[0], kernels)
                for kernels in ("auto", "reference")
            )
            label = f"`{name}`" + "".join(f", `{key}: {value}`" for key, value in options.items())
            print(f"| {label} | {parameters:,} | {fast:.2f} | {plain:.2f} |", flush=True)
