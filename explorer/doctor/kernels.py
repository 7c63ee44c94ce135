"""Checks that a device's compiled kernels can be cached, and that they match the reference."""

from collections.abc import Iterator
from pathlib import Path

from explorer.doctor.finding import Finding, describe

# One architecture for each kind of recurrence. The last two also have convolutions and norms.
ARCHITECTURES = ("lstm", "lru", "min_gru", "mamba", "gated_deltanet")
# Far above float32's rounding over a few steps of SGD, and far below any real mistake.
TOLERANCE = 1e-3
_COMPILERS = {"cpu": ("numba", "NUMBA_CACHE_DIR"), "cuda": ("Triton", "TRITON_CACHE_DIR")}


def check(device: str) -> Iterator[Finding]:
    compiler, variable = _COMPILERS[device]
    folder, subject = _cache_folder(device), device.upper()
    text = f"{compiler} keeps compiled kernels in {folder}."
    if any(part.startswith("explorer-kernels-") for part in folder.parts):
        text += f" Its usual folders cannot be written; to keep them for longer, set {variable}."
    yield Finding(f"{subject} cache", text)
    fix = (
        f"Fix any fault above, or else delete {folder} and install the torch and {compiler} of "
        "constraints.txt. Until then, sweep with --kernels reference."
    )
    for architecture in ARCHITECTURES:
        try:
            fault = _fault_in_training(architecture, device)
        except Exception as error:
            fault = describe(error)
        outcome = f"failed. {fault}" if fault else "matches the reference."
        yield Finding(f"{subject} kernels", f"A tiny {architecture} pack {outcome}", fault and fix)


def _cache_folder(device: str) -> Path:
    if device == "cuda":
        from explorer.kernels.caches import settle_triton_cache

        return settle_triton_cache()
    from explorer.kernels.cpu.compiling import cache_folder

    return cache_folder()


def _fault_in_training(architecture: str, device: str) -> str | None:
    """Train a pack as a sweep would, and again with plain torch loops on the CPU."""
    import numpy as np

    from explorer.space import Trial, load_space
    from explorer.training import train_pack

    space = load_space(
        {
            "name": "doctor",
            "task": {"name": "teacher_student", "length": 12, "eval_size": 5},
            "memory": 4,
            "lr": [0.003, 0.01],
            "architecture": {"name": architecture, "hidden": 8},
            "optimizer": {"name": "sgd", "clip": 1},
            "training": {"steps": 8, "batch_size": 5},
        }
    )
    trials = [Trial(next(space.curves()), lr, seed) for seed, lr in enumerate(space.lrs)]
    fast, plain = train_pack(trials, {}, device), train_pack(trials, {}, "cpu", "reference")
    if fast.kernels != device:
        return f"It ran on the {fast.kernels} kernels. {' '.join(fast.notes)}"
    names = {"train_loss": "losses", "grad_norm": "gradient norms", "final_loss": "final losses"}
    for field, name in names.items():
        gap = np.abs(getattr(fast, field) / getattr(plain, field) - 1).max()
        if not gap <= TOLERANCE:
            return f"Its {name} differ from the reference's by a relative error of {gap:.2g}."
    return None
