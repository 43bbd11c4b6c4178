"""Data to start from, and readers for corpora of your own."""

from seqppl.data._conll import read_conll, read_conllu
from seqppl.datasets._airports import airport_temperatures
from seqppl.datasets._corpora import ewt, moby, nab, occupancy
from seqppl.datasets._earthquakes import earthquakes

__all__ = [
    "airport_temperatures",
    "earthquakes",
    "ewt",
    "moby",
    "nab",
    "occupancy",
    "read_conll",
    "read_conllu",
]
