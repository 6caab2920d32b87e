"""Files and frames become named columns of numbers."""
