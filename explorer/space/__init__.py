"""Search spaces: reading them, expanding them into curves, and naming each trial."""

from explorer.space.parse import load_space
from explorer.space.search_space import SearchSpace
from explorer.space.trial import Curve, ProbeRequest, Trial

__all__ = ["Curve", "ProbeRequest", "SearchSpace", "Trial", "load_space"]
