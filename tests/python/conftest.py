import os
import subprocess
import sys
import textwrap

import pytest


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
