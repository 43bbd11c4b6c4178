from seqppl.emissions.families._gaussian import Gaussian  # noqa: F401
