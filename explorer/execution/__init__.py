"""Training the planned packs, in this process or on Ray Tune, and storing their rows."""
