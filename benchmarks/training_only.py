"""Both sides in one process, on one core or one GPU. Needs no Ray."""

import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks import peer
from benchmarks.workload import LRS, Workload
from explorer.kernels import Kernels
from explorer.space import Trial, load_space
from explorer.training import train_pack
from explorer.training.cost import estimate_cost, pack_budget


@dataclass(frozen=True)
class Rate:
    trials: int
    seconds: float
    # The largest process, or on a GPU the most memory held on the GPU.
    peak_bytes: int
    median_loss: float

    @property
    def per_second(self) -> float:
        return self.trials / self.seconds


def seconds_of(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work()
    return clock() - started


def peak_flops(device: str, clock: Callable[[], float] = time.perf_counter) -> float:
    """The best rate of a large float32 matrix product, on one core or one GPU."""
    size = 8192 if device == "cuda" else 1024
    matrix = torch.randn(size, size, device=device)
    products = [lambda: (matrix @ matrix)[0, 0].item()]
    if device == "cpu":  # which of the three is fastest depends on the CPU
        kernels = Kernels(torch.device(device))
        tokens = kernels.arrange(matrix.view(1, -1, 16, size))
        products.append(lambda: matrix.numpy() @ matrix.numpy())
        products.append(lambda: kernels.linear(tokens, matrix[None]))
    return 2 * size**3 / min(seconds_of(product, clock) for product in products for _ in range(10))


def faster_lru_is_fft(workload: Workload, device: str) -> bool:
    if workload.architecture != "lru":
        return True
    peer.train(workload, LRS[0], 0, device)
    fft, loop = (seconds_of(lambda f=f: peer.train(workload, LRS[0], 0, device, f)) for f in (1, 0))
    return fft < loop


def time_peer(workload: Workload, device: str, seconds: float, fft: bool) -> Rate:
    peer.train(workload, LRS[0], 0, device, fft)
    _reset_peak(device)
    losses, started = [], time.perf_counter()
    while time.perf_counter() - started < seconds:
        # 13 is coprime to 32, so that even a few trials spread over the lrs.
        seed, index = divmod(len(losses), len(LRS))
        losses.append(peer.train(workload, LRS[13 * index % len(LRS)], seed, device, fft))
    return Rate(len(losses), time.perf_counter() - started, _peak(device), np.median(losses))


def time_ours(workload: Workload, device: str, seconds: float, trials: int) -> Rate:
    """Train `trials` at a time, in packs that fit in memory, until `seconds` have passed."""
    space = load_space(workload.space(1))
    curve = next(space.curves())
    size = estimate_cost(curve, {}).on(device).trials_within(pack_budget(device, 1.0), len(LRS))
    packs = -(-trials // size)
    train_pack([Trial(next(load_space(workload.space(1, 3)).curves()), 1e-3, 0)], device=device)
    _reset_peak(device)
    losses, started = [], time.perf_counter()
    while not losses or time.perf_counter() - started < seconds:
        for numbers in np.array_split(np.arange(trials) + len(losses), packs):
            pack = [Trial(curve, space.lrs[n % len(LRS)], int(n // len(LRS))) for n in numbers]
            record = train_pack(pack, device=device)
            if record.notes or record.diverged_step.any():
                raise SystemExit(record.notes or "A trial diverged, so the work is not the same.")
            losses += record.final_loss.tolist()
    return Rate(len(losses), time.perf_counter() - started, _peak(device), np.median(losses))


def _reset_peak(device: str) -> None:
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")  # Linux's way to forget the peak


def _peak(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
