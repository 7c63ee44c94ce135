"""Probes: measurements of a pack's weights that explain its landscape and leave it untouched."""

from explorer.training.probes.running import run_probe
from explorer.training.probes.subject import Reading

__all__ = ["Reading", "run_probe"]
