"""Rules that keep a promised share of errors, whether or not the model is right.

`_guarantee` sets the price of an error. The other files say what a price does under each loss.
"""
