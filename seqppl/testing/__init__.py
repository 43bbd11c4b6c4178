"""Tests of what the fitters rely on, to run on an emission, transitions or a model of your own."""

from seqppl.testing._model import check_model
from seqppl.testing._parts import check_emission, check_transitions

__all__ = ["check_emission", "check_model", "check_transitions"]
