"""Running a user's training function in a child process of the worker."""
