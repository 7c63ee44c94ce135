"""Altair charts of the analysis tables, and the offline page that holds them."""

from explorer.reports.figures import charts
from explorer.reports.images import images
from explorer.reports.page import render_page

__all__ = ["charts", "images", "render_page"]
