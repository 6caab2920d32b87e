"""Regression: tables, models, starts without a guess, and uncertainty."""
