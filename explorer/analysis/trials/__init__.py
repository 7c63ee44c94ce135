"""Which stored trials the tables are computed from, with their settings and labels."""
