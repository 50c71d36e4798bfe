"""The NumPy back end: one twin for each step that has a kernel."""
