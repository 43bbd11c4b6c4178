"""Templates that turn words, letters and other symbols into a tagger's inputs."""

from seqppl.data._templates import affixes, bias, ends, extract, ngrams, offsets, shape

__all__ = ["affixes", "bias", "ends", "extract", "ngrams", "offsets", "shape"]
