"""Finding a user's own class, naming it by its content, and carrying it to workers. No torch."""
