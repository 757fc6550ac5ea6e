"""Questions that take many simulations to answer."""
