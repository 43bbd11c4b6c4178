"""Mixtures of models, as one chain whose components' states never lead to each other."""
