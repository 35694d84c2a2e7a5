"""The hardware kit's script reports what went wrong. Shell scripts play its programs."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts/kit"
RUNNER = Path(__file__).parents[2] / "bench/runner"

# It says that it has a GPU, and reads what to measure.
ASKED = """echo '{"summary": "so far", "simulated": false}'; [ "$(cat)" != "[]" ] || exit 0"""
PYTHON = "{}.{}".format(*sys.version_info)
SECTION = 'echo "0.001 s: ${5:-cuda}"'  # The word after -c.
PROGRAMS = {
    "rowjit": "echo all is well",
    "rowjit_tests": SECTION,
    "simulated/rowjit_tests": SECTION,
    "rowjit_gpu_time": ASKED + """; printf '{"figures": {"of copy": %s}}\\n' 0.95 0.5""",
    "compute-sanitizer": "echo ERROR SUMMARY: 0 errors",
}
ON_GPU = "import pytest\npytestmark = pytest.mark.cuda\n"
PYTHON_FILES = {
    "tests/python/gpu/test_dlpack.py": ON_GPU + "def test_package(): import carried",
    "python/carried.py": "",
}


@pytest.fixture
def run_kit(tmp_path, monkeypatch):
    """Gives the exit status, each step's line and the report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    def run(*words, driver=None, python=PYTHON, files=None, **programs):
        shutil.copytree(SCRIPTS, "kit")
        shutil.copytree(RUNNER, "kit/runner")
        Path("kit/probe.py").write_text(f"print({json.dumps(driver or {'major': 13})!r})")
        manifest = {"revision": "abc", "archives": ["programs.tar"], "nvrtc_major": 13}
        manifest |= {"tests": ["first", "second"], "cuda_tests": ["streams"], "python": python}
        manifest["ops"] = ["softmax", "unique"]
        manifest["torch_tests"] = ["torch/test_torch_cuda.py", "torch/test_torch_more.py"]
        Path("kit/manifest.json").write_text(json.dumps(manifest))
        for name, body in (PROGRAMS | programs).items():
            path = Path("bin", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#!/bin/sh\n{body}\n")
            path.chmod(0o755)
        for name, text in (PYTHON_FILES | (files or {})).items():
            path = Path("bin", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        with tarfile.open("kit/programs.tar", "w") as tar:
            tar.add("bin", ".")
        status = subprocess.run([sys.executable, "kit/run.py", *words], timeout=100).returncode
        report = Path("rowjit-report.txt").read_text()
        lines = report.split("\n\n")[1].splitlines()
        return status, {x[11:41].strip(): f"{x[:11].strip()}: {x[41:]}" for x in lines}, report

    return run


def test_all_is_well(run_kit):
    status, steps, report = run_kit()
    assert status == 0
    assert re.search("^result: passed", report, re.MULTILINE)
    assert steps["tests on the GPU"] == "passed: 3 passed"
    assert steps["GPU benchmark"].endswith("targets: 1 met, 1 missed")
    assert steps["compute-sanitizer racecheck"].startswith("passed")
    assert steps["CPU benchmark"] == "skipped: the kit does not carry it"
    assert steps["other arrays on the GPU"].endswith("tests: 1 passed")
    assert steps["selftest"] == "passed: 2 passed"
    assert steps["CuPy"].startswith("skipped: cupy is not installed")


def test_python_steps_come_first_and_say_how_their_tests_ended(run_kit, tmp_path, monkeypatch):
    for library in ("torch", "cupy", "jax"):
        (tmp_path / f"{library}.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    many = "@pytest.mark.parametrize('n', range(9))\ndef test_n(n): assert n != 7, 'not seven'"
    files = {
        "tests/python/gpu/test_cupy.py": ON_GPU + "def test_no(): pytest.skip('too old')",
        "tests/python/gpu/test_jax.py": "def test_only_on_the_cpu(): pass",
        "tests/python/torch/test_torch_cuda.py": ON_GPU + "def test_yes(): pass",
        "tests/python/torch/test_torch_more.py": ON_GPU + many,
        "python/torch.py": "import sys; sys.exit(print('a call  ahead met  of copy MISSED'))",
    }
    status, steps, report = run_kit(files=files)
    assert status == 1
    assert steps["CuPy"] == steps["JAX"] == "skipped: none of its tests can run here"
    assert steps["rowjit.torch on a GPU"].endswith("tests: 1 passed")
    assert steps["times beside PyTorch"].endswith("targets: 1 met, 1 missed")
    assert re.match("FAILED.*(?=.*1 failed)(?=.*8 passed)", steps["rowjit.torch: the rest"])
    assert "too old" in report
    assert "not seven" in report
    names = ["rowjit.torch on a GPU", "times beside PyTorch", "GPU benchmark", "tests on the GPU"]
    assert [name for name in steps if name in names] == names


def test_a_package_for_another_python_is_a_visible_skip(run_kit):
    status, steps, _ = run_kit(python="3.99")
    assert status == 0
    assert steps["other arrays on the GPU"] == "skipped: the kit's package is for Python 3.99"


def test_failures_are_shown_and_the_other_steps_still_run(run_kit):
    status, steps, report = run_kit(
        rowjit_tests=f'{SECTION}; [ "$1 $5" != "second cuda" ] || {{ echo 3 is not 4; exit 1; }}',
        rowjit_gpu_time="kill -KILL $$",
        **{"compute-sanitizer": '[ "$2" != racecheck ] || { echo a hazard; exit 9; }'},
    )
    assert status == 1
    assert re.search("^result: FAILED.* 3 failed", report, re.MULTILINE)
    assert steps["tests on the GPU"] == "FAILED: 2 passed, 1 failed"
    assert steps["GPU benchmark"] == "FAILED: exit status 1"
    assert "rowjit_gpu_time ended with signal 9" in report
    assert steps["compute-sanitizer racecheck"].startswith("FAILED")
    assert steps["compute-sanitizer memcheck"].startswith("passed")
    assert "3 is not 4" in report
    assert "a hazard" in report


def test_a_step_that_hangs_is_stopped(run_kit):
    status, steps, report = run_kit("--time-factor=0.05", rowjit_gpu_time=f"{ASKED}; sleep 600")
    assert status == 1
    assert steps["GPU benchmark"].startswith("TIMED OUT")
    assert steps["selftest"].startswith("passed")
    assert "so far" in report


def test_the_tests_run_whole(run_kit, monkeypatch):
    monkeypatch.delenv("TEST_THOROUGH", raising=False)
    assert run_kit(rowjit_tests=f'{SECTION}; [ "$TEST_THOROUGH" = 1 ]')[0] == 0


def test_tests_that_never_reach_the_gpu_do_not_pass(run_kit):
    status, steps, _ = run_kit(rowjit_tests="echo All tests passed")
    assert (status, steps["tests on the GPU"]) == (1, "FAILED: no test ran on cuda")


def test_machine_without_a_gpu(run_kit):
    status, steps, report = run_kit(driver={"missing": "no driver"})
    assert status == 0
    assert "GPU: NONE" in report
    for step in [
        "GPU benchmark",
        "times beside PyTorch",
        "JAX",
        "tests on the GPU",
        "compute-sanitizer",
    ]:
        assert steps[step] == "skipped: no driver"


def test_older_driver_and_a_device_that_the_sanitizer_refuses(run_kit):
    refusal = {"compute-sanitizer": "echo Error: Device not supported; exit 9"}
    status, steps, report = run_kit(driver={"major": 12}, **refusal)
    assert status == 0
    assert "NVRTC: this machine's" in report
    assert steps["compute-sanitizer memcheck"].startswith("skipped")
