"""Everything that needs a GPU, in parts that each end within 8 minutes, the most valuable first.

python -m benchmarks.gpu [PART ...] [--file gpu-check.md] [--device cpu]

It needs only torch, Triton, numba, NumPy, pydantic and pytest. Results are added to the file line
by line. With `--device cpu`, the CPU stands in, at the smallest sizes, to try the command itself.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import torch

from benchmarks.full_suite import IN_TORCH_NN, OTHERS

ROOT = Path(__file__).parents[1]
PART_SECONDS = 450
# A test process takes up to about this much of the GPU, but for one test that skips itself.
_BYTES_PER_TEST_PROCESS = 4 << 30

Command = list[str]


def parts(device: str) -> dict[str, list[Command]]:
    """Each part's commands, which run at the same time."""
    is_gpu, on = device == "cuda", ["--device", device]
    small = ["--training-only", "--hourly", "--seconds", "3" if is_gpu else "0.1"]
    small += [] if is_gpu else ["--models", "lru"]
    full = ["benchmarks.full_suite", *on, *([] if is_gpu else ["--memories", "64", "--seconds=0"])]
    # Most of the tests' time goes to compiling kernels, so several processes share them.
    fitting = torch.cuda.mem_get_info()[0] // _BYTES_PER_TEST_PROCESS if is_gpu else 2
    shards = max(min(len(os.sched_getaffinity(0)), fitting, 12), 1)
    tests = ["pytest", "-m", "gpu", "-q", "-rfE", "--tb=short"]
    return {
        "machine": [["explorer.doctor"]],
        "speed": [["benchmarks.speed", *on, *small]],
        "full": [[*full, "--models", *IN_TORCH_NN]],
        "tests": [[*tests, f"--shard={index}/{shards}"] for index in range(shards)],
        "field": [[*full, "--models", *(OTHERS if is_gpu else OTHERS[:1])]],
        "memory": [["benchmarks.memory", *on, *([] if is_gpu else ["--models", "lru"])]],
    }


def run_part(commands: list[Command], output: TextIO, seconds: float) -> str | None:
    """Return what went wrong, if anything. Whatever was printed before the limit is kept."""
    deadline = time.monotonic() + seconds
    running = [
        subprocess.Popen(
            [sys.executable, "-u", "-m", *command],
            stdout=output,
            stderr=output,
            cwd=ROOT,
            start_new_session=True,
        )
        for command in commands
    ]
    try:
        statuses = [process.wait(max(deadline - time.monotonic(), 0)) for process in running]
    except subprocess.TimeoutExpired:
        return f"was stopped after {seconds:g} s; compiled kernels are kept, so run it again"
    finally:
        for process in running:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return next((f"failed with status {status}" for status in statuses if status), None)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = list(parts("cpu"))
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--file", type=Path, default=Path("gpu-check.md"))
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in names]:
        parser.error(f"There is no part {unknown[0]!r}. Choose from: {', '.join(names)}.")
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("Torch finds no GPU that it can use. `python -m explorer.doctor` says why.")
    card = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU, standing in"
    faults, commands = [], parts(options.device)
    with options.file.open("a", encoding="utf-8") as output:
        for name in options.parts or names:
            print(f"{name}: ", end="", flush=True)
            title = f"## {name}, on {card}, with torch {torch.__version__}"
            print(f"{title}\n\n`python -m {' '.join(commands[name][0])}`\n\n```", file=output)
            output.flush()
            started = time.monotonic()
            fault = run_part(commands[name], output, PART_SECONDS)
            outcome = f"It {fault or f'passed in {time.monotonic() - started:.0f} s'}."
            print(f"```\n\n{outcome}\n", file=output, flush=True)
            print(outcome, flush=True)
            faults += [name] * bool(fault)
    print(f"The results are in {options.file}.")
    if faults:
        sys.exit(f"These parts did not pass: {', '.join(faults)}.")


if __name__ == "__main__":
    main()
