"""Three fitters for one model object: EM, optax and NumPyro."""
