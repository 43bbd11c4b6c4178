"""How a model's chain goes from one state to the next."""
