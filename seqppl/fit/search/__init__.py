"""The search for the best optimum: fresh starts, and then moves from the best of them."""
