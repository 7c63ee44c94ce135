"""Settings for a process that does nothing but train."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@contextmanager
def one_thread() -> Iterator[None]:
    """Train as a worker does, in a process that has other uses too."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def dedicate_process() -> None:
    """Use one thread and keep freed memory, for good. Call this only in a process that trains."""
    torch.set_num_threads(1)
    if platform.libc_ver()[0] == "glibc":
        # glibc would hand each step's buffers back to the system, and fault them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
