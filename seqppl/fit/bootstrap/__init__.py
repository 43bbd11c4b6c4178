"""The parametric bootstrap: new data from a point fit, and the same fit to each."""
