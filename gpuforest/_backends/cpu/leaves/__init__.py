"""Turn a grown batch into node arrays, with thresholds and leaves' values."""
