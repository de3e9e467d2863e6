"""What can be shown from a log alone, with no MXNet loaded."""
