"""How long `explorer compare` takes, and what it says of newcomers whose answer is known.

python -m benchmarks.controls [mixer] [optimizer] [rivals] [copy] [no_memory] [scaled_lr]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import polars as pl
import torch
from torch import nn

import explorer
from explorer.analysis.methods.standings import standings
from explorer.api.suites import entered

EXAMPLES = Path(explorer.__file__).parent / "examples"
IS_DECIDED = pl.col("loss_verdict") != "open"


class NoMemory(nn.Linear):
    def __init__(self, hidden: int) -> None:
        super().__init__(hidden, hidden)


class ScaledAdamW(torch.optim.AdamW):
    def __init__(self, params: Any, lr: float, weight_decay: float = 0.01) -> None:
        super().__init__(params, lr, weight_decay=weight_decay, fused=True)

    def step(self, closure: Any = None) -> None:
        given = [group["lr"] for group in self.param_groups]
        for group in self.param_groups:
            group["lr"] *= 30
        super().step()
        for group, lr in zip(self.param_groups, given, strict=True):
            group["lr"] = lr


def compared(**newcomer: Any) -> pl.DataFrame:
    started = time.perf_counter()

    def tell(stage: str, verdicts: pl.DataFrame) -> None:
        share = verdicts.select(IS_DECIDED.mean()).item()
        seconds = time.perf_counter() - started
        print(
            f"{stage} table after {seconds:.0f} s: {share:.0%} of {verdicts.height} decided",
            flush=True,
        )

    with tempfile.TemporaryDirectory() as store:
        result = explorer.compare(
            **newcomer, store=store, report=False, first_table=lambda found: tell("First", found)
        )
    tell(f"{result.ran:,} trials. Final", result.verdicts)
    return result.verdicts.filter(method=result.verdicts["method"][0])


def on_part(skipped: dict, mixer: Any = None, cell: Any = None) -> pl.DataFrame:
    """The layer's verdicts from a sweep of the suite without the curves that match a rule."""
    entry = entered(mixer, cell, None, None, {}, "small")
    with tempfile.TemporaryDirectory() as store:
        shutil.copytree(entry.shipped, store, dirs_exist_ok=True)
        space = entry.space | {"exclude": [*entry.space["exclude"], skipped]}
        result = explorer.sweep(space, store=store, report=False)
    return standings(result.verdicts, result.sensitivity)


def counts(verdicts: pl.DataFrame, *keys: str) -> None:
    for column in "loss_verdict", "verdict":
        print(verdicts.group_by(*keys, column).len().sort(*keys, column))


def mixer() -> None:
    compared(mixer=f"{EXAMPLES}/my_mixer.py:ForgetGate")


def optimizer() -> None:
    compared(optimizer=f"{EXAMPLES}/my_optimizer.py:Signum")


def rivals() -> None:
    """The rivals whose trials are all stored."""
    for kind, name in (
        ("architecture", "kda"),
        ("architecture", "attention"),
        ("optimizer", "adamw"),
    ):
        print(name, compared(**{kind: name}).group_by("task").agg(IS_DECIDED.mean()).sort("task"))


def copy() -> None:
    """Torch's own LSTM cell, whose initial weights are other draws than the rival's."""
    counts(on_part({"architecture_label": "LSTMCell 3:1"}, cell=nn.LSTMCell).filter(rival="lstm"))


def no_memory() -> None:
    verdicts = on_part({"task": "text"}, mixer=NoMemory)
    counts(verdicts, "task", "memory", "rival_learned")


def scaled_lr() -> None:
    verdicts = compared(optimizer=ScaledAdamW).filter(rival="adamw")
    counts(verdicts)
    print(verdicts.select("task", "on", "steps", "loss", "rival_loss", "^speedup.*$"))


if __name__ == "__main__":
    parts = {it.__name__: it for it in (mixer, optimizer, rivals, copy, no_memory, scaled_lr)}
    with pl.Config(tbl_rows=-1, tbl_cols=-1):
        for part in sys.argv[1:] or parts:
            print(part, flush=True)
            parts[part]()
