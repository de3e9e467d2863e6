"""Activations outside training: over a data set, or for one pass."""
