"""The CRF and the MEMM: models of labels given inputs, with their features and weights."""
