"""The state of the device that a pack trains on: its arithmetic, and whether it still works."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from explorer.errors import DeviceLost, PathFailed
from explorer.space import Curve

# The ways to train a pack, fastest first: the compiled kernels, with each step replayed as a graph
# on a GPU; the same kernels without a graph; and plain torch. A fault moves a pack down this list.
PATHS = ("auto", "eager", "reference")


def safest(*paths: str) -> str:
    return max(paths, key=PATHS.index)


def usable_path(curve: Curve, path: str, is_gpu: bool = True) -> str:
    """The first path, from this one on, that applies to a curve."""
    if not curve.architecture.uses_kernels:
        return "reference"
    has_graph = is_gpu and all(part.is_recordable for part in curve.components)
    return "eager" if path == "auto" and not has_graph else path


def safer_path(curve: Curve, path: str) -> str | None:
    """The path to take after a fault on this one, if there is any left."""
    later = PATHS[PATHS.index(usable_path(curve, path)) + 1 :]
    return later[0] if later else None


def fallback_note(curve: Curve, fault: str, path: str) -> str:
    """Tell the user that a fault has moved a curve's packs to this path."""
    remedy = {
        "eager": "The same kernels run without a CUDA graph, which is slower.",
        "reference": "The reference runs in its place, which is right but much slower.",
    }
    return f"The CUDA path failed for {curve.architecture.name} ({fault}). {remedy[path]}"


def require_working(device: torch.device | str, cause: Exception | None = None) -> None:
    """Raise `DeviceLost` if an error, which may be `cause`, has left the GPU unusable.

    A `cause` that is a fault of the path is raised again, since splitting the pack would not help.
    """
    if isinstance(cause, PathFailed):
        raise cause
    try:
        _wait_for(torch.device(device))
    except RuntimeError as error:
        raise DeviceLost(first_line(cause or error)) from None


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def is_out_of_memory(error: Exception) -> bool:
    # Torch's CPU allocator, cuBLAS and the CUDA runtime raise a plain RuntimeError.
    signs = "can't allocate memory", "out of memory", "ALLOC_FAILED"
    refused = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return refused or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply in float32. By default, cuDNN rounds the operands to TF32's 10 bits."""
    backends: Any = torch.backends
    cudnn, products = backends.cudnn, (backends.cuda.matmul, backends.mkldnn.matmul)
    with ExitStack() as restore:
        for setting in (backends, cudnn, cudnn.conv, cudnn.rnn, *products):
            restore.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
        # Torch has an older set of flags too, and raises an error where the two sets disagree.
        level = ("highest", "high", "medium")[
            (products[0].fp32_precision == "tf32") + (products[1].fp32_precision == "bf16")
        ]
        restore.callback(torch.set_float32_matmul_precision, level)
        restore.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
        backends.fp32_precision = cudnn.fp32_precision = "ieee"
        cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Round denormal numbers to zero: a vanishing gradient reaches them, and they slow a CPU."""
    already = (torch.tensor(1e-40) * 1).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)
