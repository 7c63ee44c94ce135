"""The checks of `explorer doctor`. They still run when a dependency is missing, and report it."""

from collections.abc import Callable, Iterable, Iterator

from explorer.doctor import gpu, kernels, packages
from explorer.doctor.finding import Finding, describe

__all__ = ["Finding", "examine", "examine_training"]


def examine(promised_gpus: float = 0) -> Iterator[Finding]:
    """Check this machine. `promised_gpus` is how many GPUs Ray offers on it to workers."""
    yield from _guarded("Packages", packages.check)
    yield from examine_training(promised_gpus)


def examine_training(promised_gpus: float = 0) -> Iterator[Finding]:
    """The checks that a machine must pass to train a pack, which needs few of the packages."""
    try:
        import torch  # noqa: F401
    except Exception as error:
        yield Finding("Training", f"Nothing else can be checked. {describe(error)}", "Fix torch.")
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
    """Report an exception in a check as a fault, so that the other checks still run."""
    try:
        yield from check(*arguments)
    except Exception as error:
        yield Finding(
            subject, describe(error), f"Fix any fault above, or else {packages.REINSTALL}"
        )
