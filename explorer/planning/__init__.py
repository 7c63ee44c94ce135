"""Deciding which trials to train next, and in which packs. Nothing here imports Ray."""
