"""Judges end points, groups them into minima, and estimates what is unseen."""
