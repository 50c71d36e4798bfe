"""Node arrays and growth settings."""
