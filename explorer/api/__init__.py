"""The public functions, one behind each command. `explorer` exports them."""
