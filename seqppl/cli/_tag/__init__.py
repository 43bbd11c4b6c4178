"""`seqppl tag`: train a CRF on a CoNLL or CoNLL-U file, and tag another with it."""

from seqppl.cli._tag._command import add_flags, run

__all__ = ["add_flags", "run"]
