"""Statistics on arrays: finding a basin, resampling seeds, and confidence intervals."""
