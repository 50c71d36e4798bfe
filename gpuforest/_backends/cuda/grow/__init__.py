"""Grow a batch of trees."""
