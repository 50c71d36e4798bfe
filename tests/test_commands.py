"""`python -m gpuforest demo` and `doctor`."""

import re
from dataclasses import replace

import pytest

from gpuforest.__main__ import main
from gpuforest._backends import device as device_choice
from gpuforest._backends.cuda.backend import CudaBackend
from gpuforest._backends.driver import Driver
from gpuforest._commands import doctor


def test_the_demo_names_its_device_and_scores_both_forests(device, capsys):
    assert main(["demo", "--device", device, "--rows", "300", "--trees", "2"]) == 0
    output = capsys.readouterr().out
    assert output.startswith(f"Device: {device}")
    scores = re.search(r"breast cancer, accuracy +(\S+) +(\S+)", output).groups()
    assert min(map(float, scores)) > 0.85
    assert re.search(r"fit +[\d.]+ s +[\d.]+ s", output)


@pytest.mark.parametrize("option", [["--device", "gpu"], ["--rows", "0"], ["--trees", "0"]])
def test_the_demo_refuses_a_bad_option(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", *option])
    assert "must be" in capsys.readouterr().err


def test_the_doctor_compares_a_gpu_with_the_cpu(runtime, capsys):
    assert main(["doctor"]) == 0
    assert "equals the CPU's" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("problem", "status"), [(device_choice.NoGpuError, 0), (device_choice.DeviceError, 1)]
)
def test_the_doctor_fails_only_for_a_gpu_that_is_there(monkeypatch, capsys, problem, status):
    def open_runtime(index):
        raise problem("Here is the fix.")

    monkeypatch.setattr(device_choice, "open_runtime", open_runtime)
    assert main(["doctor"]) == status
    assert "Here is the fix." in capsys.readouterr().out


def test_the_doctor_advises_no_installation_for_a_gpu_that_is_too_old(monkeypatch, capsys):
    for module in (doctor, device_choice):
        monkeypatch.setattr(module, "find_driver", lambda: Driver((13, 0), 1, 0, {0: (6, 0)}))
    monkeypatch.setattr(device_choice, "_open_once", device_choice._open_once.__wrapped__)
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert "compute capability 6.0" in output
    assert "pip install" not in output


def test_the_doctor_notices_a_gpu_that_grows_other_trees(emulator, monkeypatch, capsys):
    grow = CudaBackend.grow_trees

    def grow_others(backend, data, settings, plans):
        return grow(backend, data, settings, replace(plans, keys=plans.keys + 1))

    monkeypatch.setattr(CudaBackend, "grow_trees", grow_others)
    assert main(["doctor"]) == 1
    assert "differs from the CPU's" in capsys.readouterr().out


def test_the_doctor_reports_a_fit_that_fails(emulator, capsys):
    emulator.total_bytes = 100
    assert main(["doctor"]) == 1
    assert "failed with MemoryError" in capsys.readouterr().out
