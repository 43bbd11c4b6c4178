from seqppl.emissions.wrappers._autoregressive import Autoregressive  # noqa: F401
