"""Scenarios: from a file or from Python, to placed streams, to results."""
