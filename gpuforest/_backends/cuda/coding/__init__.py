"""Replace each column's values by their ranks."""
