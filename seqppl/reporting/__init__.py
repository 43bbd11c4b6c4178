"""One self-contained HTML page on a fit, for a reader who has no Python."""
