"""A posterior over the paths of many sequences, under one set of parameters or many."""
