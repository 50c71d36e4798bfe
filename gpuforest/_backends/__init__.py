"""The back-end protocol, its CPU and CUDA implementations, and the choice between them."""

from gpuforest._backends.device import DeviceError, get_backend

__all__ = ["DeviceError", "get_backend"]
