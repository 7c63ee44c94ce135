"""The recurrences compiled for the CPU with numba, in float32, with hand-written gradients."""

from explorer.kernels.cpu.attention import attend
from explorer.kernels.cpu.cell_loops import CellLoops
from explorer.kernels.cpu.convolution import convolve
from explorer.kernels.cpu.delta_rule import delta_rule
from explorer.kernels.cpu.dense import dense
from explorer.kernels.cpu.diagonal import diagonal
from explorer.kernels.cpu.gated_scans import min_gru, rg_lru
from explorer.kernels.cpu.linear import linear, project
from explorer.kernels.cpu.norms import normalize
from explorer.kernels.cpu.pointwise import activate
from explorer.kernels.cpu.scan import scan
from explorer.kernels.cpu.selective_scan import selective_scan
from explorer.kernels.cpu.state_space import state_space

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
    "state_space",
]
