"""`calibrate`: repairs that make a source's probabilities right, chosen on held-out labels."""
