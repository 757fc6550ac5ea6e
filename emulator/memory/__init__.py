"""Where bytes live: lifetimes, planners, arenas, and the account of each device."""
