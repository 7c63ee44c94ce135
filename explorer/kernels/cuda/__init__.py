"""The recurrences as Triton kernels for CUDA GPUs, in float32. All else runs in plain torch.

No kernel uses atomics, tunes itself or waits for the host, so results repeat exactly and calls can
be captured in a CUDA graph. The first call with new sizes compiles, so make it before the capture.
"""

from functools import partial

from explorer.kernels import attention, reference
from explorer.kernels.cuda.cell_loops import CellLoops
from explorer.kernels.cuda.delta_rule import delta_rule
from explorer.kernels.cuda.dense import dense
from explorer.kernels.cuda.diagonal import diagonal
from explorer.kernels.cuda.scan import scan
from explorer.kernels.cuda.selective_scan import selective_scan
from explorer.kernels.stepwise import activate, convolve, linear, normalize, project

attend = partial(attention.attend, fused=True)
min_gru = partial(reference.min_gru, scan=scan)
rg_lru = partial(reference.rg_lru, scan=scan)

__all__ = [
    "CellLoops",
    "activate",
    "attend",
    "convolve",
    "delta_rule",
    "dense",
    "diagonal",
    "linear",
    "min_gru",
    "normalize",
    "project",
    "rg_lru",
    "scan",
    "selective_scan",
]
