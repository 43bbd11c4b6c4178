"""Save and load. The format is described in the manual."""
