"""Parameters: their declarations, paths and constraints, and the unconstrained space."""
