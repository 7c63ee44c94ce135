"""The checks of `explorer doctor`. They run, and report it, even where a dependency is missing."""

from collections.abc import Callable, Iterable, Iterator

from explorer.doctor import gpu, kernels, packages
from explorer.doctor.finding import Finding, describe

__all__ = ["Finding", "examine"]


def examine(promised_gpus: float = 0) -> Iterator[Finding]:
    """Check this machine. `promised_gpus` is how many GPUs Ray offers on it to workers."""
    yield from _guarded("Packages", packages.check)
    try:
        import torch  # noqa: F401
    except Exception as error:
        yield Finding("Training", f"Nothing else can be checked. {describe(error)}", "Mend torch.")
        return
    listed = gpu.listed_gpus()
    yield from _guarded("GPU", lambda: [gpu.check_gpu(listed, promised_gpus)])
    devices = ["cpu", "cuda"] if gpu.is_usable() else ["cpu"]
    if listed or promised_gpus or "cuda" in devices:
        yield from _guarded("C compiler", lambda: [gpu.check_compiler()])
    else:
        yield Finding("C compiler", "Not needed: only Triton uses one, on a GPU.")
    for device in devices:
        yield from _guarded(f"{device.upper()} kernels", kernels.check, device)


def _guarded(
    subject: str, check: Callable[..., Iterable[Finding]], *arguments: str
) -> Iterator[Finding]:
    """A check that raises has found a fault, and must not stop the others."""
    try:
        yield from check(*arguments)
    except Exception as error:
        yield Finding(subject, describe(error), f"Mend any fault above. Else {packages.REINSTALL}")
