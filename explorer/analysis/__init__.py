"""Frames in, frames out: the tables that users query and reports draw."""

from explorer.analysis.sql import run_sql
from explorer.analysis.tables import Tables

__all__ = ["Tables", "run_sql"]
