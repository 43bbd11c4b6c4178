"""What every fitter starts from: its arguments checked, its data in parts, and its starts."""
