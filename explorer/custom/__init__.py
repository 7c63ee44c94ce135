"""Users' own modules, optimizers and tasks: loading, hashing, shipping, checking and running."""
