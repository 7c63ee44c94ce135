"""Checks of a user's module: that it is causal, and that a pack trains it as plain torch does."""
