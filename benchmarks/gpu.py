"""Everything that needs a GPU, in under 10 minutes and with no Ray, written to one file.

python -m benchmarks.gpu [FILE]    # gpu-check.md by default
"""

import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
# A test process takes up to about this much of the GPU, but for one test that skips itself.
_BYTES_PER_TEST_PROCESS = 4 << 30


def commands() -> dict[str, list[str]]:
    tests = ["pytest", "-m", "gpu", "-q", "--tb=short"]
    if importlib.util.find_spec("xdist"):  # most of the tests' time goes to compiling kernels
        fitting = torch.cuda.mem_get_info()[0] // _BYTES_PER_TEST_PROCESS
        tests += ["-n", str(max(min(len(os.sched_getaffinity(0)), fitting, 12), 1))]
    return {
        "Set-up": ["explorer", "doctor"],
        "Tests": tests,
        "Speed": ["benchmarks.speed", "--device", "cuda", "--seconds", "5"],
        "Memory taken, over the estimate": ["benchmarks.memory"],
    }


def main() -> None:
    file = Path(sys.argv[1] if sys.argv[1:] else "gpu-check.md")
    if not torch.cuda.is_available():
        sys.exit("Torch finds no GPU that it can use. `explorer doctor` says why.")
    failed = []
    with file.open("w", encoding="utf-8") as output:
        print(f"# {torch.cuda.get_device_name()}, torch {torch.__version__}", file=output)
        for title, command in commands().items():
            print(f"{title}…", flush=True)
            print(
                f"\n## {title}\n\n`python -m {' '.join(command)}`\n\n```", file=output, flush=True
            )
            started = time.perf_counter()
            status = subprocess.call(
                [sys.executable, "-m", *command], stdout=output, stderr=output, cwd=ROOT
            )
            seconds = time.perf_counter() - started
            print(f"```\n\nExit status {status} after {seconds:.0f} s.", file=output, flush=True)
            failed += [title] * bool(status)
    print(f"Wrote {file}.")
    if failed:
        sys.exit(f"These parts failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
