"""Send rows down fitted trees."""
