"""Losses, and the actions that minimise their expectation."""
