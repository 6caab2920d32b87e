"""What a model's traced program says about it, before any fitting."""
