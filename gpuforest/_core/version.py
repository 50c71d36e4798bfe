"""The release's number, here so that model files can record it."""

__version__ = "0.2.0"
