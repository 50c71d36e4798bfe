"""Report the GPU, its driver and CuPy, try a fit, and name the fix for what is wrong."""

import platform
from importlib import metadata

import numpy as np
import sklearn
from sklearn.datasets import load_breast_cancer

import gpuforest
from gpuforest._backends import device
from gpuforest._backends.driver import find_driver


def doctor() -> bool:
    """Whether all is well. A machine with no GPU is well if the CPU works."""
    _say("gpuforest", gpuforest.__version__)
    _say("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    _say("libraries", f"NumPy {np.__version__}, scikit-learn {sklearn.__version__}")
    driver = find_driver()
    _say("driver", "runs CUDA {}.{}".format(*driver.cuda_version) if driver else "not found")
    for index, capability in driver.capabilities.items() if driver else ():
        _say(f"cuda:{index}", "compute capability {}.{}".format(*capability))
    cupy_packages = _find_cupy_packages()
    _say("CuPy", ", ".join(cupy_packages) or "not installed")
    well = len(cupy_packages) <= 1
    if not well:
        _say("problem", "CuPy packages overwrite each other. Uninstall all, then install one.")
    expected = _fit_and_predict("cpu")
    _say("cpu", "a small fit works")
    n_gpus = max(driver.n_gpus if driver else 0, 1)  # opening a GPU that is missing says why
    return all([well, *(_check_gpu(index, expected) for index in range(n_gpus))])


def _check_gpu(index: int, expected: np.ndarray) -> bool:
    name = f"cuda:{index}"
    try:
        runtime = device.open_runtime(index)
    except device.DeviceError as error:
        _say(name, str(error))
        return isinstance(error, device.NoGpuError)
    with runtime.activate():
        model = getattr(runtime, "model", type(runtime).__name__)
        _say(name, f"{model}, {runtime.free_bytes() / 2**30:.1f} GiB free")
    try:
        found = _fit_and_predict(name)
    except Exception as error:  # whatever it is, this command is here to show it
        _say(name, f"A small fit failed with {type(error).__name__}: {error}")
        _say("fix", "Free the GPU's memory, or install a CuPy and NVRTC no newer than the driver.")
        return False
    if not np.array_equal(found, expected):
        _say(name, "A small fit differs from the CPU's.")
        _say("fix", 'Use device="cpu", and report this output as a bug.')
        return False
    _say(name, "a small fit equals the CPU's, bit for bit")
    return True


def _fit_and_predict(device_name: str) -> np.ndarray:
    X, y = load_breast_cancer(return_X_y=True)
    forest = gpuforest.RandomForestClassifier(4, random_state=0, device=device_name)
    return forest.fit(X[::2], y[::2]).predict_proba(X)


def _find_cupy_packages() -> list[str]:
    found = {f"{package.name} {package.version}" for package in metadata.distributions()}
    return sorted(name for name in found if name.startswith(("cupy ", "cupy-", "cupy_")))


def _say(label: str, text: str) -> None:
    print(f"{label:11}{text}", flush=True)
