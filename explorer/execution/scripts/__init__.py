"""Running a user's `train` function or `command`.

A worker (`worker`) starts one keeper (`keeper`), which forks a fresh process for each trial
(`trial`), reads what that prints (`output`), and ends it with all its children.
"""
