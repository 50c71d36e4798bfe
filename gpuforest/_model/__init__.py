"""Fitted trees as arrays, and what the host computes from them."""
