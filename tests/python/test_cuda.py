import ctypes
import os
from pathlib import Path

import pytest

import rowjit


def has_a_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def test_dlpack_arrays_on_a_gpu(python):
    stand_in = Path(rowjit.__file__).parents[2] / "stand_in"
    variables = {} if has_a_gpu() else {"LD_LIBRARY_PATH": str(stand_in)}
    if variables and not (stand_in / "libcuda.so.1").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("CUDA is missing")
    python(Path(__file__).with_name("on_gpu.py").read_text(), **variables)
