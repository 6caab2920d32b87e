"""Sweeps, the config schema, and run folders."""
