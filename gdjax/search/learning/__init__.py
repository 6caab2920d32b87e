"""Where the minima are too many to list: starts that come from the best ends so far."""
