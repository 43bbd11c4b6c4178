"""The choice of the penalties on smooths and random effects, after a point fit's own search."""
