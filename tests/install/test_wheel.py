"""Installs the Python package in clean environments, from a copy of the checkout.

The build takes the library's objects from the build at hand. With TEST_THOROUGH=1 it compiles them,
and two more ways are tried.
"""

import os
import shutil
import sys

import pytest
from consumer import copy_checkout, reusing, run
from manual import block

THOROUGH = bool(os.getenv("TEST_THOROUGH"))

USE = """
import importlib.metadata, pathlib, sys, numpy, rowjit
package = pathlib.Path(rowjit.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
assert rowjit.__version__ == importlib.metadata.version("rowjit")
assert numpy.allclose(rowjit.softmax(numpy.ones((1000, 1000), "f")), 0.001)
"""


@pytest.fixture
def source(tmp_path):
    copy = copy_checkout(tmp_path / "source")
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in ("init", "add .", "commit -m copy"):
        run(*git, *words.split(), cwd=copy)
    return copy


@pytest.mark.parametrize("way", ["manual", "git", "wheel"] if THOROUGH else ["manual"])
def test_install(way, source, build, cache, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if not THOROUGH and cache["ROWJIT_CUDA"] == "ON":
        monkeypatch.setenv("CMAKE_CXX_COMPILER_LAUNCHER", reusing(build))
        monkeypatch.setenv("SKBUILD_BUILD_DIR", str(tmp_path / "rowjit-build"))
        monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "None")
        monkeypatch.setenv("SKBUILD_CMAKE_DEFINE", f"ROWJIT_UNITY={cache['ROWJIT_UNITY']}")
    programs = tmp_path / "env/bin"
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)

    def pip(*words):
        return run(sys.executable, "-m", "pip", "--python", programs / "python", *words, cwd=source)

    if way == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ".")
        pip("install", "--no-compile", *tmp_path.glob("rowjit-*.whl"))
    elif way == "git":
        pip("install", "--no-compile", f"git+{source.as_uri()}")
    else:
        alias = (
            f'pip() {{ "{sys.executable}" -m pip --python "{programs}/python" "$@" --no-compile; }}'
        )
        run("sh", "-ec", f"{alias}\n" + block("python.md", "pip install ."), cwd=source)
    assert [line.split("==")[0].split(" @")[0] for line in pip("freeze").splitlines()] == [
        "numpy",
        "rowjit",
    ]
    shutil.rmtree(source)
    shutil.rmtree(tmp_path / "rowjit-build", ignore_errors=True)

    run(programs / "python", "-c", USE, cwd=tmp_path)
    assert "no CUDA back end" not in run(programs / "rowjit", "info", cwd=tmp_path)
    assert "vzeroupper" in run(
        programs / "rowjit", "dump", "softmax cols=8", "--stage=asm", "--target=avx2", cwd=tmp_path
    )
    (command,) = tmp_path.glob("env/lib/*/site-packages/rowjit/rowjit")
    licensed = " ".join(sorted(os.listdir(command.parent / "licenses")))
    assert licensed == "cli11 fmt nanobind robin_map xbyak xxhash zycore zydis"
    for line in run("ldd", command, cwd=tmp_path).splitlines():
        name = line.split()[0].split(".so")[0]
        if name.startswith("lib") and name not in ("libc", "libm", "libgcc_s", "libstdc++"):
            assert str(command.parent) in line
