"""Results of other tools: reading them into trials, and writing trials for Optuna."""
