"""A step of a small language model, against the same transformer in a plain torch loop.

pip install -e '.[benchmark]' && python -m benchmarks.language_model [--text FILE]

The method is that of `benchmarks.against_jax`. The loop starts from Explorer's weights, and the
losses of the two transformers must agree.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.against_jax import TOLERANCE, Run, disagreement, pin_to_one_core, timed
from benchmarks.training_only import peak_flops
from explorer.kernels import Kernels
from explorer.space import SearchSpace, Trial, load_space
from explorer.training.cost import CPU_PACK_BYTES, estimate_cost
from explorer.training.pack import Pack
from tests.support.cells import Kda

STEPS, LENGTH, LR, DECAY, SECONDS = 8, 64, 1e-3, 0.01, 2.0
# The width, the heads and the batch. The first is nanoGPT's recipe for a CPU.
SIZES = (128, 4, 12), (32, 1, 16)
BUILT_IN = "attention", "gated_deltanet", "gla", "mamba2", "kda", "delta_product", "mamba3"
MODELS = {f"`{name}`": {"name": name} for name in BUILT_IN} | {
    "Three `kda` to one `attention`": {"name": "hybrid", "pattern": [*["kda"] * 3, "attention"]},
    "A user's KDA on `explorer.ops`": {"mixer": Kda},
}


def space_of(model: dict, size: tuple[int, int, int], text: str | None) -> SearchSpace:
    hidden, heads, batch = size
    blocks = {"hidden": hidden, "layers": 4, "feed_forward": 4, "block_norm": "rms"}
    if "pattern" in model:
        model = model | {"pattern": [{"name": name, "heads": heads} for name in model["pattern"]]}
    elif "name" in model:
        model = model | {"heads": heads}
    return load_space(
        {
            "task": {"name": "text", "eval_size": 1} | ({"path": text} if text else {}),
            "memory": LENGTH,
            "lr": [LR],
            "architecture": model | blocks,
            "optimizer": {"name": "adamw", "weight_decay": DECAY},
            "training": {"steps": STEPS, "batch_size": batch, "schedule": "constant"},
        }
    )


def pack_of(space: SearchSpace, count: int) -> Pack:
    cpu = torch.device("cpu")
    return Pack([Trial(next(space.curves()), LR, 0)] * count, space.files, Kernels(cpu), cpu)


def ours(space: SearchSpace, count: int) -> Run:
    pack = pack_of(space, count)
    batches = pack.feed.block(0)
    return lambda: torch.stack([pack.step(batch)[:, 0] for batch in batches]).numpy()


def transformer(w: dict[str, Tensor], tokens: Tensor, heads: int, turns: Tensor) -> Tensor:
    """From (batch, time) tokens to logits. Rotary pairs lie side by side, which is fastest."""

    def norm(name: str, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], w[f"{name}.norm.gain"], 1e-5)

    def turned(x: Tensor) -> Tensor:
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(
            3
        )

    x = functional.embedding(tokens, w["encoder.weight"].T) + w["encoder.bias"]
    for layer in (f"layer{index}" for index in range(1, 5)):
        projected = functional.linear(norm(layer, x), w[f"{layer}.query_key_value"])
        q, k, v = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True)
        x = x + functional.linear(mixed.transpose(1, 2).flatten(2), w[f"{layer}.output"])
        mlp = f"{layer}.mlp"
        wide = functional.gelu(functional.linear(norm(mlp, x), w[f"{mlp}.up"], w[f"{mlp}.up_bias"]))
        x = x + functional.linear(wide, w[f"{mlp}.down"], w[f"{mlp}.down_bias"])
    return functional.linear(norm("readout", x), w["readout.weight"], w["readout.bias"])


def plain_loop(space: SearchSpace, hidden: int, heads: int) -> Run:
    pack, size = pack_of(space, 1), hidden // heads
    weights = pack.network.trial_parameters(pack.learner.parameters[0])
    for name in (name for name in weights if name.endswith("query_key_value")):
        rows = weights[name].detach()
        paired = rows[: 2 * hidden].unflatten(0, (2 * heads, 2, -1)).transpose(1, 2).flatten(0, 2)
        weights[name] = nn.Parameter(torch.cat([paired, rows[2 * hidden :]]))
    angles = torch.arange(LENGTH)[:, None] * 10_000 ** (-torch.arange(0, size, 2) / size)
    turns = torch.polar(torch.ones_like(angles), angles)
    optimizer = torch.optim.AdamW(weights.values(), LR, weight_decay=DECAY, fused=True)
    batches = [
        (it["inputs"][0].T.contiguous(), it["targets"][0].T.flatten()) for it in pack.feed.block(0)
    ]

    def step(tokens: Tensor, targets: Tensor) -> float:
        optimizer.zero_grad()
        logits = transformer(weights, tokens, heads, turns)
        (loss := functional.cross_entropy(logits.flatten(0, 1), targets)).backward()
        optimizer.step()
        return loss.item()

    return lambda: np.array([[step(*batch)] for batch in batches])


def print_size(size: tuple[int, int, int], text: str | None, limit: float) -> None:
    hidden, heads, batch = size
    spaces = {label: space_of(model, size, text) for label, model in MODELS.items()}
    sides: list[Callable[[], Run]] = [partial(plain_loop, spaces["`attention`"], hidden, heads)]
    counts = []
    for space in spaces.values():
        cost = estimate_cost(next(space.curves()), space.files)
        counts.append(cost.trials_within(CPU_PACK_BYTES, trials_per_seed=16))
        sides.append(partial(ours, space, counts[-1]))
    (plain, losses), *others = timed(sides, SECONDS)
    if not disagreement(others[0][1], losses) < TOLERANCE:
        raise SystemExit("The losses of the two transformers differ.")
    print(f"| {hidden} | The plain loop | {plain:.3g} | 1 | | |")
    for (label, space), count, (own, _) in zip(spaces.items(), counts, others, strict=True):
        named = pack_of(space, 1).network.layout.parameters.items()
        weights = sum(
            math.prod(it.shape) for name, it in named if it.is_matrix and "encoder" not in name
        )
        share = 6e3 * weights * batch * LENGTH / own / limit
        print(
            f"| {hidden} | {label} | {own:.3g} | {count} | {plain / own:.2f}× | {share:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", help="a file in place of the default corpus")
    path = parser.parse_args().text
    pin_to_one_core()
    peak = peak_flops("cpu", time.process_time)
    print(f"The limit is the weights' products at {peak / 1e9:.0f} GFLOP/s.\n")
    print("| Width | Model | ms | Pack | Against the loop | Share of the limit |")
    for shape in SIZES:
        print_size(shape, path, peak)
