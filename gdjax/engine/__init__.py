"""Drives methods: batches runs, spreads chunks, and compiles and caches programs."""
