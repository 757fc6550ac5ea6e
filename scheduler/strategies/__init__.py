"""Strategies from the literature, one to a file."""
