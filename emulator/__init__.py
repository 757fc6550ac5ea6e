"""What happens in time: handles, caches, memory, executors, the bus and heat, on simpy."""
