"""Reads other tools' results as trials, and exports trials to Optuna."""
