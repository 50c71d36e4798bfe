"""What a fit leaves behind: one record, and the trees in it, wherever they lie."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpuforest._backends import DeviceError, get_backend
from gpuforest._backends.device import follow_data, refuse_forked_gpu
from gpuforest._backends.memory import is_gpu_shortage
from gpuforest._backends.protocol import Backend, Predictor
from gpuforest._core.warn import warn_caller
from gpuforest._model.trees import Trees
from gpuforest._oob.bags import BagRecord
from gpuforest._oob.held import HeldRows
from gpuforest._oob.scores import OutOfBag
from gpuforest._tables import Schema
from gpuforest._tables.targets import Classes

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Fitted:
    """`fit`, `load`, `merge` and `from_sklearn` each make one, and then set it in one step."""

    model: "Model"
    schema: Schema
    classes: Classes | None  # None for regression
    device: str  # where the trees were grown
    # Boosting has none of these.
    bags: BagRecord | None = None
    n_candidates: int = 0  # tried at a node, in the latest fit
    out_of_bag: OutOfBag | None = None
    held: HeldRows | None = None  # only a quantile forest has these


class Model:
    """Keeps trees on the device that grew them until the host needs them. Threads may share it."""

    def __init__(
        self, trees: Trees, backend: Backend | None = None, optional_device: str | None = None
    ) -> None:
        self.split_starts, self.n_outputs = trees.split_starts, trees.n_outputs
        self.output_starts = trees.output_starts
        self._trees = trees
        # The GPU that holds the trees; None once the host does.
        self._backend = None if isinstance(trees.root, np.ndarray) else backend
        self._lock = threading.RLock()
        self._chosen: tuple[tuple[object, ...], Backend] | None = None
        self._prepared: tuple[Backend, Predictor] | None = None
        self.optional_device = optional_device  # if this GPU is missing, predict on the CPU

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.host_trees(),)

    def host_trees(self) -> Trees:
        with self._lock:
            if self._backend is not None:
                refuse_forked_gpu()
                with self._backend.activate():
                    self._trees = self._trees.moved(self._backend.to_host)
                self._backend = None
            return self._trees

    def choose_backend(self, device: str, n_jobs: int | None, data_device: str | None) -> Backend:
        """The back end for these parameters, and for rows that lie on `data_device`."""
        device = follow_data(device, data_device)
        request = (device, n_jobs, os.getpid())  # a forked process must choose again
        with self._lock:
            if self._chosen is None or request != self._chosen[0]:
                self._chosen = request, self._open(device, n_jobs)
            return self._chosen[1]

    def walk(
        self, backend: Backend, n_jobs: int | None, work: Callable[[Backend, Predictor], _Result]
    ) -> _Result:
        """Do `work` with these trees' predictor: on `backend`, or on the CPU if a GPU has no room.

        Predictions, out-of-bag results and importances all come this way.
        """
        try:
            with backend.activate():
                return work(backend, self._predictor(backend))
        except MemoryError as error:
            if not is_gpu_shortage(backend, error):
                raise
        warn_caller(
            f"{backend.name} has no room for all the trees and their work, so the CPU walks them. "
            'The results are the same, but take longer. Free some GPU memory, or use device="cpu".',
            RuntimeWarning,
        )
        cpu = get_backend("cpu", n_jobs)
        return work(cpu, self._predictor(cpu))

    def _predictor(self, backend: Backend) -> Predictor:
        """The last one is kept."""
        with self._lock:
            if self._prepared is not None and _is_same(backend, self._prepared[0]):
                return self._prepared[1]
            in_place = self._backend is not None and _is_same(backend, self._backend)
            trees = self._trees if in_place else self.host_trees()
            # Uploading and packing trees takes about as many bytes as they have.
            if not in_place and backend.name != "cpu" and trees.nbytes >= backend.free_bytes():
                raise MemoryError(f"The trees take {trees.nbytes:,} bytes.")
            self._prepared = None  # frees the old one first
            self._prepared = backend, backend.predictor(trees)
            return self._prepared[1]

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


def _is_same(first: Backend, second: Backend) -> bool:
    return (first.name, first.n_threads) == (second.name, second.n_threads)
