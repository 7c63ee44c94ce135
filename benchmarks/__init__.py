"""Measurements behind docs/performance.md. Run them from the repository's root, on an idle machine."""
