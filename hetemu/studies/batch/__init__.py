"""What `bench` and `sweep` share: many jobs, run in parallel, in isolation, and resumably."""
