"""The partitioners of real runtimes: what users get today."""
