"""Who runs what: plans, their validator and evaluator, lower bounds and strategies."""
