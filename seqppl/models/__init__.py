"""Models: parameters, and the chain that they make of each sequence.

`Part` is the base of models and parts. The other names are what their methods take and return.
"""

from seqppl.chain._lanes import Potentials
from seqppl.chain._smoothing import Expectations
from seqppl.data._arrays import Arrays
from seqppl.models._batch import Batch
from seqppl.parameters._part import Part
from seqppl.parameters._start import Start

__all__ = ["Arrays", "Batch", "Expectations", "Part", "Potentials", "Start"]
