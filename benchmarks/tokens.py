"""A language model's vocabulary: that recall is learned, and what a large corpus costs a worker.

python -m benchmarks.tokens [recall] [corpus]

Each setting was fixed before its first run. Recall counts as learned at an accuracy of 99%.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import explorer

GPT2_VOCABULARY = 50_257
TOKENS = 1 << 30


def swept(space: dict[str, Any], *queries: str) -> None:
    """This process is both the driver and the worker, so its peak memory bounds a worker's."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as store, pl.Config(tbl_rows=-1, fmt_str_lengths=80):
        space = {"optimizer": {"name": "adamw", "weight_decay": 0.1}, "seeds": 1} | space
        explorer.sweep(space, store=store, executor="local", report=False, progress=False)
        for sql in queries:
            print(explorer.query(store, sql))
    # Mapped pages count. Linux gives kilobytes, and macOS bytes.
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"{time.perf_counter() - started:.0f} s; peak so far {peak / 1e9:.2f} GB", flush=True)


def recall() -> None:
    """Zoology's smallest setting. Its models tie their embeddings."""
    task = {"values": 4096, "pairs": 4, "distractors": True, "spread": "power", "eval_size": 1024}
    for is_tied in True, False:
        model = {"name": "attention", "hidden": 64, "layers": 2, "tie_embeddings": is_tied}
        swept(
            {
                "task": {"name": "associative_recall"} | task,
                "memory": 64,
                "lr": [3e-3],
                "architecture": model,
                "training": {"steps": 3000, "batch_size": 256, "warmup": 100, "eval_every": 250},
            },
            "SELECT method_label, parameters, status, loss, accuracy FROM trials",
            "SELECT * EXCLUDE (trial_id) FROM history WHERE step % 250 = 0 ORDER BY step",
        )


def write_corpus(file: Path, count: int, seed: int) -> None:
    """Ids with about Zipf's frequencies, each of which is repeated two places later."""
    rng = np.random.default_rng(seed)
    with file.open("wb") as out:
        for _ in range(count >> 22):
            ids = (GPT2_VOCABULARY + 1) ** rng.random((1 << 20, 2)) - 1
            np.tile(ids.astype(np.uint16), 2).tofile(out)


def corpus() -> None:
    """The training windows lie in over 10,000 places of the file, each with pages of its own."""
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder, "train.bin"), TOKENS, 0)
        write_corpus(Path(folder, "val.bin"), 1 << 22, 1)
        swept(
            {
                "task": {"name": "tokens", "path": Path(folder, "train.bin"), "eval_size": 64},
                "memory": 32,
                "lr": [3e-3],
                "architecture": {"name": "attention", "hidden": 64, "layers": 2},
                "training": {"steps": 320, "batch_size": 32, "eval_every": 160},
            },
            "SELECT parameters, status, baseline_loss, loss, accuracy FROM trials",
        )


if __name__ == "__main__":
    for part in (corpus, recall):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
