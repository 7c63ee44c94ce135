"""Measurements behind docs/performance.md. Run them from the root, on an idle machine."""
