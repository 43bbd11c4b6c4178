"""Models: parameters, and the chain that they make of each sequence."""
