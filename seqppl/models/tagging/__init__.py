"""The CRF and the MEMM: models of labels given inputs, and their tables of features."""
