"""The public functions that `explorer` exports. Each command of the CLI calls one of them."""
