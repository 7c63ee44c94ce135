"""Whether muP holds a perceptron's best lr still, and what each optimizer's step costs.

python -m benchmarks.transfer [widths | steps]
"""

import sys
import tempfile

import explorer
from benchmarks.workload import Workload
from explorer.space import Trial, load_space
from explorer.training import train_pack
from explorer.training.process import dedicate_process

WIDTHS = [32, 64, 128, 256, 512]
OPTIMIZERS = ("adam", "schedule_free", "muon", "soap")


def widths() -> None:
    architecture = {"hidden": WIDTHS, "parametrization": ["standard", "mup"], "layers": 3}
    space = {
        "task": "static",
        "lr": {"min": 1e-3, "max": 0.1, "per_decade": 5},
        "against": "architecture_hidden",
        "architecture": {"name": "mlp", **architecture},
        "optimizer": "adam",
        "seeds": 5,
        "training": {"steps": 200, "batch_size": 32, "eval_every": 200},
    }
    with tempfile.TemporaryDirectory() as store:
        found = explorer.sweep(space, store=store, report=False, executor="local").scaling
    print(found.select("architecture_parametrization", "^best_lr_exponent.*$"))


def steps() -> None:
    """The optimizers take turns, and each keeps its least time of five."""
    print(f"| Model | {' | '.join(OPTIMIZERS)} |")
    for name in "lru", "gru", "gated_deltanet":
        least = dict.fromkeys(OPTIMIZERS, float("inf"))
        for optimizer in OPTIMIZERS * 5:
            space = Workload(name, 32, 16, 64).space(1, 48) | {"optimizer": optimizer}
            space["task"]["eval_size"] = 1
            trials = [Trial(next(load_space(space).curves()), 1e-4, 0)] * 8
            least[optimizer] = min(least[optimizer], train_pack(trials).seconds)
        ratios = (f"{it / least['adam']:.2f}" for it in least.values())
        print(f"| `{name}` | {' | '.join(ratios)} |")


if __name__ == "__main__":
    dedicate_process()
    for part in sys.argv[1:] or ("widths", "steps"):
        {"widths": widths, "steps": steps}[part]()
