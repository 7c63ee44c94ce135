"""Probes: measurements of a pack's weights that explain its landscape and leave it untouched."""

from explorer.training.probes.interface import Measurement
from explorer.training.probes.running import run_probe

__all__ = ["Measurement", "run_probe"]
