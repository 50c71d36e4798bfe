"""Hashes, constants, settings and threads. Nothing here imports the rest of the package."""
