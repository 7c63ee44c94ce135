"""The tables that users query and reports draw, computed from a store's trials."""

from explorer.analysis.sql import run_sql
from explorer.analysis.tables import Tables

__all__ = ["Tables", "run_sql"]
