"""Starts for a fit that has no guess, from the model's structure and from the residuals."""
