"""How the CPU kernels are compiled, cached and called."""

import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from torch import Tensor

from explorer.kernels.caches import spare_folder

# No fastmath: it lets the compiler assume that there are no NaNs, and so hide a divergence.
# No reference counting: the caller owns every buffer.
_OPTIONS = {"error_model": "numpy", "nogil": True, "_nrt": False}

_SOURCES = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
_FINGERPRINT = hashlib.sha256(_SOURCES).hexdigest()[:12]


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a small function into its callers, so that its vectors stay in registers."""
    return numba.njit(
        function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS
    )


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile, at first use, a function that takes contiguous tensors, and cache it on disk.

    Call each kernel with one signature only. It then has one cache entry, which numba writes by
    an atomic rename, so workers that start together cannot mix up their files.
    """
    # Numba checks only the function's own file for edits, but names its cache after the function.
    function.__qualname__ += f"_{_FINGERPRINT}"
    compiled = _cached(function)

    def run(*arguments: Any) -> None:
        try:
            compiled(*map(_for_numba, arguments))
        except (EOFError, pickle.UnpicklingError):  # a full disk or a crash has cut its cache short
            compiled.recompile()
            compiled(*map(_for_numba, arguments))

    return run


def _for_numba(argument: Tensor | tuple[Tensor, ...] | float) -> Any:
    if isinstance(argument, tuple):
        return tuple(tensor.numpy() for tensor in argument)
    if isinstance(argument, Tensor):
        return argument.numpy()
    return argument if isinstance(argument, float) else int(argument)


def cache_folder() -> Path:
    """Return the folder in which the compiled kernels are kept."""
    return Path(_cached(cache_folder).stats.cache_path)


def _cached(function: Callable[..., Any]) -> Any:
    """Numba tries NUMBA_CACHE_DIR, this package's folder and the user's home, and then raises."""
    compile_lazily = numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)
    try:
        return compile_lazily(function)
    except RuntimeError:
        chosen, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(spare_folder() / "numba")
        try:
            return compile_lazily(function)
        finally:
            numba.config.CACHE_DIR = chosen


def plain(*tensors: Tensor) -> list[Tensor]:
    """Return the tensors as kernels need them: contiguous, and outside autograd."""
    return [tensor.detach().contiguous() for tensor in tensors]
