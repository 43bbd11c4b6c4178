"""The yearly counts of major earthquakes."""

import pandas as pd

# One line per decade, from 1900.
_EARTHQUAKES = """
    13 14  8 10 16 26 32 27 18 32
    36 24 22 23 22 18 25 21 21 14
     8 11 14 23 18 17 19 20 22 19
    13 26 13 14 22 24 21 22 26 21
    23 24 27 41 31 27 35 26 28 36
    39 21 17 22 17 19 15 34 10 15
    22 18 15 20 15 22 19 16 30 27
    29 23 20 16 21 21 25 16 18 15
    18 14 10 15  8 15  6 11  8  7
    18 16 13 12 13 20 15 16 12 18
    15 16 13 15 16 11 11
"""


def earthquakes() -> pd.DataFrame:
    """The world's major earthquakes in each `year` from 1900 to 2006, as a `count`.

    Recorded by the US Geological Survey. This is the running example of Zucchini and MacDonald's
    "Hidden Markov Models for Time Series".

    >>> earthquakes().shape
    (107, 2)
    """
    return pd.DataFrame({"year": range(1900, 2007), "count": list(map(int, _EARTHQUAKES.split()))})
