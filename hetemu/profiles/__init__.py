"""Per-op profiles from real runtimes: reading them, and matching their rows to a Graph."""
