"""What every comparison needs, and the comparison of layers that pair by their names."""
