"""Reduces NumPy arrays to exact histograms. Knows nothing of MXNet or TensorBoard."""
