"""A user's model, mixer, cell, optimizer or task, with the interface of a built-in one."""
