"""Matplotlib on plain arrays. Imported when first used."""
