"""What a chain implies: plain NumPy in float64 for one model's values, and `dynamics` around it."""
