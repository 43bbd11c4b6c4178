"""Exact inference on chains of log-potentials. Pure JAX: no models, no frames."""
