"""Whether time and memory are linear in length, and a CPU worker's memory at length 2,048.

python -m benchmarks.lengths

The task is `parity`, at hidden 32 and batch 16. Each pack is as large as the planner allows.
"""

import resource
from pathlib import Path

import explorer.execution.ray_tune.worker  # noqa: F401 (a worker's imports count in its memory)
from explorer.catalog import LAYER_KINDS
from explorer.space import Trial, load_space
from explorer.training import train_pack
from explorer.training.cost import CPU_PACK_BYTES, estimate_cost
from explorer.training.process import dedicate_process

LENGTHS, STEPS = (512, 2048), 2


def measure(name: str, length: int) -> tuple[int, float, float]:
    """Return the pack's size, the microseconds for each token, and this process's peak in MB."""
    space = {
        "name": "lengths",
        "task": {"name": "parity", "eval_size": 1},
        "memory": length,
        "lr": [1e-5],
        "architecture": {"name": name, "hidden": 32},
        "optimizer": "adam",
        "training": {"steps": STEPS, "batch_size": 16},
    }
    curve = next(load_space(space).curves())
    size = estimate_cost(curve, {}).trials_within(CPU_PACK_BYTES, 32)
    train_pack([Trial(curve, 1e-5, 0)])  # compiles the kernels
    Path("/proc/self/clear_refs").write_text("5")  # Linux's way to forget the peak
    seconds = train_pack([Trial(curve, 1e-5, 0)] * size).seconds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return size, 1e6 * seconds / (STEPS * size * 16 * length), peak / 1e6


if __name__ == "__main__":
    dedicate_process()
    print("| Architecture | Packs | µs a token | Peak MB |\n|---|--:|--:|--:|")
    for name in LAYER_KINDS:
        sizes, times, peaks = zip(*(measure(name, length) for length in LENGTHS), strict=True)
        columns = "{} / {}".format(*sizes), "{:.2f} / {:.2f}".format(*times), f"{peaks[-1]:.0f}"
        print(f"| `{name}` | {' | '.join(columns)} |", flush=True)
