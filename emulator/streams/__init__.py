"""Streams of requests that share one chip over time."""
