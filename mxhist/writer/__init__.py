"""mxboard's interface."""
