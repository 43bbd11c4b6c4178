from seqppl.emissions._reading import matched_columns  # noqa: F401
