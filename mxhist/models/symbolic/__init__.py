"""Symbols, and the Modules that run them."""
