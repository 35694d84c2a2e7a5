import ctypes
import functools
import os
import subprocess
import sys
import textwrap

import pytest


@functools.cache
def has_a_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("cuda") and not has_a_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process and an empty folder, with only the ROWJIT_ variables given."""

    def run(script, status=0, **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("ROWJIT_")}
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            cwd=tmp_path,
            env=env | {"ROWJIT_CACHE_DIR": "off"} | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        return result

    return run
