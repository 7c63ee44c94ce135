"""Altair charts of the analysis tables, and the offline page that holds them."""

from explorer.reports.images import images
from explorer.reports.page import Report

__all__ = ["Report", "images"]
