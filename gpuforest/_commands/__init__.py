"""The commands of `python -m gpuforest`."""
