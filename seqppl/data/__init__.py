"""Sequences as users bring them, and as the device wants them."""
