"""Spectra: a sum of peaks on a baseline, and the search that adds them one at a time."""
