"""Direct minimisation, by L-BFGS or any optax optimiser."""
