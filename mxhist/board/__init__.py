"""TensorBoard's files. Takes NumPy arrays and Histograms, and knows nothing of MXNet."""
