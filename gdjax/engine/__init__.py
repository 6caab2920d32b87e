"""The only loop: batches runs, refills lanes, spreads chunks, and caches compiled programs."""
