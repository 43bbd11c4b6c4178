from seqppl.emissions.families._categorical import Categorical  # noqa: F401
