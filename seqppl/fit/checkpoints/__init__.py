"""A fit's progress, kept so that it can be resumed."""
