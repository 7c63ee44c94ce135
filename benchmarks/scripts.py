"""What it costs to observe a user's code: the checks of a trial, a fresh process, and a flood.

python -m benchmarks.scripts [checks] [start] [flood]
"""

import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

import explorer
from explorer.custom.code import reads
from explorer.execution.scripts.worker import Allowance, end_scripts, run_script
from explorer.space import Trial, load_space
from explorer.training import loop, shared_state
from explorer.training.process import dedicate_process

FUNCTION = """
import torch
def train(config):
    weight = torch.zeros(1, requires_grad=True)
    torch.optim.Adam([weight], config["lr"]).step()
    return 1.0
"""
FLOOD = """
import sys
for step in range(10**9 // 100):
    sys.stdout.buffer.write(b"step %9d loss %.6f %s\\n" % (step, 1 / (step + 1), b"." * 70))
"""


def checks() -> None:
    """The time inside each check, as a share of a pack's whole time."""
    dedicate_process()
    Path("text.txt").write_text(" ".join(map(str, range(100_000))))
    for name, architecture in (
        ("mixer", {"mixer": "explorer.examples.my_mixer:ForgetGate", "hidden": 32, "layers": 2}),
        ("cell", {"cell": "explorer.examples.my_cell:MinimalGatedUnit", "hidden": 32}),
        ("model", "explorer.examples.my_model:GatedCell"),
    ):
        task = {"name": "text", "path": "text.txt"}
        keys = {"task": task, "memory": 32, "lr": [1e-3, 3e-3, 1e-2, 3e-2], "optimizer": "adamw"}
        space = load_space(keys | {"architecture": architecture, "training": {"steps": 300}})
        pack = [Trial(next(space.curves()), lr, 0) for lr in space.lrs]
        loop.train_pack(pack, space.files)  # to compile
        spent = dict.fromkeys(("causality", "shared state", "reads"), 0.0)

        def timed(function: Callable[..., Any], key: str, spent: Any = spent) -> Any:
            def run(*arguments: Any) -> Any:
                started = time.perf_counter()
                result = function(*arguments)
                spent[key] += time.perf_counter() - started
                return timed(result, key) if callable(result) else result

            return run

        state = shared_state.SharedState
        with (
            patch.object(loop, "sees_ahead", timed(loop.sees_ahead, "causality")),
            patch.object(state, "watch", timed(state.watch, "shared state")),
            patch.object(state, "saved", timed(state.saved, "shared state")),
            patch.object(reads.Observer, "see", timed(reads.Observer.see, "reads")),
        ):
            seconds = loop.train_pack(pack, space.files).seconds
        shares = ", ".join(f"{key} {value / seconds:.1%}" for key, value in spent.items())
        print(f"{name}: {seconds:.1f} s for 4 trials; {shares}")


def start() -> None:
    Path("f.py").write_text(FUNCTION)
    space = load_space({"train": "f.py:train", "lr": 0.1})
    seconds = []
    for seed in range(21):
        started, trial = time.perf_counter(), Trial(next(space.curves()), 0.1, seed)
        assert not run_script(trial, space.files, "cpu", Allowance("trial_folders")).error
        seconds.append(time.perf_counter() - started)
    end_scripts()
    print(
        f"A function that makes a torch optimizer: {seconds[0] + seconds[1]:.1f} s for a worker's "
        f"first two trials, and then a median of {statistics.median(seconds[2:]):.2f} s"
    )


def flood() -> None:
    Path("flood.py").write_text(FLOOD)
    peak, is_over = [0], threading.Event()

    def follow_keeper() -> None:
        while not is_over.wait(0.5):
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if "keeper" in " ".join(process.cmdline()) and process.cwd() == str(Path.cwd()):
                        peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=follow_keeper).start()
    space = {"command": f"env -u PYTHONUNBUFFERED {sys.executable} flood.py {{lr}}", "lr": 0.1}
    try:
        explorer.sweep(space | {"seeds": 1}, store="store", executor="local", report=False)
    finally:
        is_over.set()
    disk = sum(file.stat().st_size for file in Path("store").rglob("*") if file.is_file())
    seconds = explorer.query("store", "SELECT seconds FROM trials").item()
    print(
        f"1 GB in 10,000,000 rows: {seconds:.0f} s, {peak[0] / 1e6:.0f} MB of memory, "
        f"{disk / 1e3:.0f} kB on disk"
    )


if __name__ == "__main__":
    for part in (checks, start, flood):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                part()
