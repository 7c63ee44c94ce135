"""The recurrences as Triton kernels for CUDA GPUs, in float32, with hand-written gradients.

No kernel uses atomics, tunes itself or waits for the host, so results repeat exactly and calls can
be captured in a CUDA graph. The first call with new sizes compiles, so make it before the capture.
"""

from explorer.kernels.cuda.dense import dense, widest_dense
from explorer.kernels.cuda.diagonal import diagonal
from explorer.kernels.cuda.scan import scan
from explorer.kernels.reference import delta_rule, min_gru, rg_lru, selective_scan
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
