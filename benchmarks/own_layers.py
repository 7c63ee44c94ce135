"""Users' cells against the same cells in JAX, and users' layers against the built-in ones.

pip install -e '.[benchmark]' && python -m benchmarks.own_layers [cells] [built-in] [compiling]

The method is that of `benchmarks.against_jax`.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace

import jax
from torch import nn

from benchmarks import jax_cells
from benchmarks.against_jax import (
    TOLERANCE,
    curve_of,
    disagreement,
    lrs_of,
    ours_of,
    pin_to_one_core,
    plan,
    timed,
)
from benchmarks.jax_forms import Form
from benchmarks.jax_training import compile_peer
from benchmarks.workload import Workload
from explorer.tasks import build_task
from tests.support.cells import PUBLISHED, GatedDeltaNet, Gru, WithTorchsNorm

SIZES = Workload("", 16, 16, 64), Workload("", 32, 32, 128)
FORMS = Form(), Form(pack=4), Form(pack=16), Form(unroll=4)
SECONDS = 1.0
FIRST_STEP = """
import time
from tests.support import building, cells
building.train(architecture="gru", training={{"steps": 1}})
started = time.perf_counter()
building.train(architecture={{"cell": cells.{}}}, lr=[0.1, 0.2], training={{"steps": 1}})
print(time.perf_counter() - started)
"""


def against_jax() -> None:
    print("| Hidden/batch/length | Cell | Explorer, ms | Pack | JAX, ms | Pack | Ratio |")
    for workload in (
        replace(it, architecture={"cell": cell}) for it in SIZES for cell in PUBLISHED
    ):
        pack, steps = plan(workload)
        curve = curve_of(workload, steps)
        peers = [compile_peer(curve, lrs_of(it.pack), it, jax_cells.network) for it in FORMS]
        sides = [ours_of(curve, lrs_of(pack)), *(lambda run=run: run for run in peers)]
        (ours, losses), *others = timed(sides, SECONDS)
        losses = losses / build_task(curve.task, curve.memory, 0, {}).loss_unit
        if not max(disagreement(losses, found) for _, found in others) < TOLERANCE:
            raise SystemExit(f"{curve.architecture.name}: the losses of Explorer and JAX differ.")
        theirs, form = min(zip((time for time, _ in others), FORMS, strict=True))
        print(
            f"| {workload.size} | {curve.architecture.name} | {ours:.3g} | {pack} | {theirs:.3g} "
            f"| {form.pack} | {theirs / ours:.2f}× |",
            flush=True,
        )


def against_built_in() -> None:
    print("| Hidden/batch/length | Task | Layer | Yours, ms | Built in, ms | Ratio |")
    pairs = [
        ({"cell": Gru}, "gru", "adding"),
        ({"cell": nn.RNNCell}, "rnn", "adding"),
        ({"cell": nn.LSTMCell}, "lstm", "adding"),
        *(
            ({"mixer": mixer}, "gated_deltanet", task)
            for mixer in (GatedDeltaNet, WithTorchsNorm)
            for task in ("teacher_student", "adding")
        ),
    ]
    for size, (own, built_in, task) in ((size, pair) for size in SIZES for pair in pairs):
        workloads = [replace(size, architecture=it, task=task) for it in (own, built_in)]
        plans = [plan(it) for it in workloads]
        curves = [curve_of(it, max(plans[1][1], 16)) for it in workloads]
        sides = [ours_of(it, lrs_of(pack)) for it, (pack, _) in zip(curves, plans, strict=True)]
        (yours, _), (ours, _) = timed(sides, SECONDS)
        name = curves[0].architecture.name
        print(
            f"| {size.size} | `{task}` | {name} | {yours:.3g} | {ours:.3g} | {yours / ours:.2f} |"
        )


def compiling() -> None:
    """From naming a cell to its first step, with every check, after a built-in one has trained."""
    print("| Cell | First time, s | Later, s |")
    for cell in PUBLISHED:
        with tempfile.TemporaryDirectory() as cache:
            command = sys.executable, "-c", FIRST_STEP.format(cell.__name__)
            environment = os.environ | {"XDG_CACHE_HOME": cache}
            times = [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
        print(f"| {cell.__name__} | {times[0]:.1f} | {times[1]:.1f} |", flush=True)


if __name__ == "__main__":
    pin_to_one_core()
    jax.config.update("jax_platforms", "cpu")
    parts = {"cells": against_jax, "built-in": against_built_in, "compiling": compiling}
    for name in sys.argv[1:] or parts:
        parts[name]()
