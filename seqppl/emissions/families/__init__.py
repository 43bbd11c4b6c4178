"""The built-in families, one to a file, and the formulas that they share."""
