"""Comparisons between methods: differences, verdicts and ranks."""
