"""Search spaces: reading them, expanding them into curves, and naming each trial."""

from explorer.space.parse import load_space
from explorer.space.search_space import SearchSpace
from explorer.space.trial import Curve, Errand, Trial

__all__ = ["Curve", "Errand", "SearchSpace", "Trial", "load_space"]
