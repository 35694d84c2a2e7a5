"""Installs the package in clean environments, from a copy of the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each of the others is a part of what the first does, and builds the library again.
thorough = pytest.mark.skipif(
    not os.environ.get("TEST_THOROUGH"), reason="TEST_THOROUGH is not set"
)

USE = """
import importlib.metadata, pathlib, sys, numpy, rowjit
package = pathlib.Path(rowjit.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
assert rowjit.__version__ == importlib.metadata.version("rowjit")
assert numpy.allclose(rowjit.softmax(numpy.ones((1000, 1000), "f")), 0.001)
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "libtbb.so" in line}
assert [pathlib.Path(path).parent for path in loaded] == [package / "lib"], loaded
"""


def run(*command, cwd, **variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "ROWJIT_", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in ("init", "add .", "commit -m copy"):
        run(*git, *words.split(), cwd=copy)
    return copy


@pytest.mark.parametrize(
    "way", ["git", pytest.param("folder", marks=thorough), pytest.param("wheel", marks=thorough)]
)
def test_install(way, source, tmp_path):
    programs = tmp_path / "env/bin"
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)

    def pip(*words):
        # Unoptimized, which builds in half the time.
        quick = {"SKBUILD_CMAKE_BUILD_TYPE": "None"} if way == "git" else {}
        return run(programs / "pip", *words, cwd=source, **quick)

    if way == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ".")
        pip("install", "--no-compile", *tmp_path.glob("rowjit-*.whl"))
    else:
        pip("install", "--no-compile", f"git+{source.as_uri()}" if way == "git" else ".")
    assert [line.split("==")[0].split(" @")[0] for line in pip("freeze").splitlines()] == [
        "numpy",
        "rowjit",
    ]
    shutil.rmtree(source)

    run(programs / "python", "-c", USE, cwd=tmp_path)
    assert "no CUDA back end" not in run(programs / "rowjit", "info", cwd=tmp_path)
    assert "vzeroupper" in run(
        programs / "rowjit", "dump", "softmax cols=8", "--stage=asm", "--target=avx2", cwd=tmp_path
    )
    (command,) = tmp_path.glob("env/lib/*/site-packages/rowjit/rowjit")
    for line in run("ldd", command, cwd=tmp_path).splitlines():
        name = line.split()[0].split(".so")[0]
        if name.startswith("lib") and name not in ("libc", "libm", "libgcc_s", "libstdc++"):
            assert str(command.parent) in line
