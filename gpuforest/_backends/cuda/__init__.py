"""The CUDA back end: one launcher for each step, and the runtime under them."""
