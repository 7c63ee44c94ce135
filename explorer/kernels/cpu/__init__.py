"""The recurrences compiled for the CPU with numba, in float32, with hand-written gradients."""

from explorer.kernels.cpu.dense import dense
from explorer.kernels.cpu.diagonal import diagonal
from explorer.kernels.cpu.scan import scan
from explorer.kernels.reference import delta_rule, min_gru, rg_lru, selective_scan, widest_dense
from explorer.kernels.stepwise import convolve, gate, linear, normalize

__all__ = [
    "convolve",
    "delta_rule",
    "dense",
    "diagonal",
    "gate",
    "linear",
    "min_gru",
    "normalize",
    "rg_lru",
    "scan",
    "selective_scan",
    "widest_dense",
]
