"""Naming, loading, hashing and shipping users' code. Nothing here imports torch."""
