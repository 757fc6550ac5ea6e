"""Local search: ways to improve a schedule that exists."""
