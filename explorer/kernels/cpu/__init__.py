"""The recurrences compiled for the CPU with numba, in float32, with hand-written gradients."""

from explorer.kernels.cpu.dense import dense
from explorer.kernels.cpu.diagonal import diagonal
from explorer.kernels.cpu.scan import scan
from explorer.kernels.reference import widest_dense

__all__ = ["dense", "diagonal", "scan", "widest_dense"]
