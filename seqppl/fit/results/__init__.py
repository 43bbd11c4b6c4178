"""A finished fit: its summary, its intervals and the order of its states."""
