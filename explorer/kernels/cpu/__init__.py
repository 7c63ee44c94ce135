"""The recurrences compiled for the CPU with numba, in float32, with hand-written gradients."""

from explorer.kernels.cpu.dense import dense
from explorer.kernels.cpu.diagonal import diagonal
from explorer.kernels.cpu.scan import scan

NAME = "cpu"

__all__ = ["NAME", "dense", "diagonal", "scan"]
