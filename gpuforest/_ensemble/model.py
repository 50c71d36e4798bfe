"""Fitted trees, wherever they lie, and the predictor made from them."""

import os
import threading
from typing import Any

import numpy as np

from gpuforest._backends import DeviceError, get_backend
from gpuforest._backends.device import follow_data, refuse_forked_gpu
from gpuforest._backends.protocol import Backend, Predictor
from gpuforest._core.warn import warn_caller
from gpuforest._model.trees import Trees, take_trees


class Model:
    """Keeps trees on the device that grew them until the host needs them. Threads may share it."""

    def __init__(self, trees: Trees, backend: Backend | None) -> None:
        self.split_starts = trees.split_starts
        self._trees = trees
        # The GPU that holds the trees; None once the host does.
        self._backend = None if isinstance(trees.root, np.ndarray) else backend
        self._lock = threading.RLock()
        self._request: tuple[object, ...] | None = None
        self._prepared: tuple[Backend, Predictor] | None = None
        self.optional_device: str | None = None  # if this GPU is missing, predict on the CPU

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.host_trees(), None)

    def host_trees(self) -> Trees:
        with self._lock:
            if self._backend is not None:
                refuse_forked_gpu()
                with self._backend.activate():
                    self._trees = self._trees.moved(self._backend.to_host)
                self._backend = None
            return self._trees

    def take(self, trees: np.ndarray) -> "Model":
        part = Model(take_trees(self.host_trees(), trees), None)
        part.optional_device = self.optional_device
        return part

    def predictor(
        self, device: str, n_jobs: int | None, data_device: str | None
    ) -> tuple[Backend, Predictor]:
        """The back end that these parameters choose, and its predictor. The last one is kept."""
        device = follow_data(device, data_device)
        request = (device, n_jobs, os.getpid())  # a forked process must choose again
        with self._lock:
            if self._prepared is None or request != self._request:
                backend = self._open(device, n_jobs)
                if self._prepared is None or not _is_same(backend, self._prepared[0]):
                    self._prepared = None  # frees the old one first
                    self._prepared = backend, self._prepare(backend)
                self._request = request
            return self._prepared

    def _open(self, device: str, n_jobs: int | None) -> Backend:
        try:
            return get_backend(device, n_jobs)
        except DeviceError as error:
            if device != self.optional_device:
                raise
            warn_caller(
                f"This model was saved with device={device!r}, and gives the same predictions "
                f'here on the CPU; set_params(device="cpu") silences this warning. {error}',
                RuntimeWarning,
            )
            return get_backend("cpu", n_jobs)

    def _prepare(self, backend: Backend) -> Predictor:
        in_place = self._backend is not None and _is_same(backend, self._backend)
        trees = self._trees if in_place else self.host_trees()
        with backend.activate():
            return backend.predictor(trees)


def _is_same(first: Backend, second: Backend) -> bool:
    return (first.name, first.n_threads) == (second.name, second.n_threads)
