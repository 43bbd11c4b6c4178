"""The walk-forward backtest: fits to the past alone, and the scores of what they forecast."""
