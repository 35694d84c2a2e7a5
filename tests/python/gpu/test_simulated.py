"""Runs the tests of this folder on the stand-in, with look-alikes of the libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import rowjit

HERE = Path(__file__).parent
PACKAGE = Path(rowjit.__file__).parents[1]


def test_libraries_on_the_stand_in() -> None:
    stand_in = PACKAGE.parent / "stand_in"
    if not (stand_in / "libcuda.so.1").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("CUDA is missing")
    files = ["test_dlpack.py", "test_cupy.py", "test_jax.py", "look_alikes/counted.py"]
    folders = os.pathsep.join(map(str, [HERE / "look_alikes", HERE, PACKAGE]))
    # The look-alike of JAX cannot trace.
    options = ["-q", "-ra", "-p", "no:cacheprovider", "-m", "cuda", "-k", "not traced"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files],
        cwd=HERE,
        env=os.environ | {"LD_LIBRARY_PATH": str(stand_in), "PYTHONPATH": folders},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout
