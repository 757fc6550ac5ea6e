"""Fitting a system's parameters to measured times."""
