"""Emissions that are built on others, through their public methods."""
