"""Running a search space: planning its packs, and spreading them over Ray Tune's workers."""
