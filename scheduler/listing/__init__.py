"""The parts that list schedulers are assembled from: rankings and placement rules."""
