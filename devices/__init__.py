"""What it runs on: systems, backends, the cost model, and the Problem built from them."""
