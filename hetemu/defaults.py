"""Defaults that the command line shows without importing anything heavy."""

SYSTEM = "snapdragon-8-gen-2"
STRATEGY = "auto"
