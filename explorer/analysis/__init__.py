"""The tables that users query and reports draw, computed from a store's trials."""

from explorer.analysis.tables import Tables
from explorer.analysis.trials.sql import run_sql

__all__ = ["Tables", "run_sql"]
