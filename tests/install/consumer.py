"""Projects outside the checkout, which use rowjit in the very words of its manual."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from manual import ROOT, block

SOURCES = {"C": ROOT / "examples/c_api.c", "CXX": ROOT / "tests/install/engine.cpp"}
PRINTS = {
    "C": "-1.3416 -0.4472 0.8944 2.6833 " * 2 + "\n",
    "CXX": "softmax 0.6439\nshare 0.4000\nerror 1\n",
}


def run(*command, env=None, cwd=None, succeeds=True):
    result = subprocess.run(
        command, env=os.environ | (env or {}), cwd=cwd, capture_output=True, text=True
    )
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result.stdout if succeeds else result.stderr


def copy_checkout(copy):
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


def reusing(build):
    """A compiler launcher that takes its objects from that build, unless TEST_THOROUGH is set."""
    script = ROOT / "tests/install/reuse_objects.sh"
    return "" if os.getenv("TEST_THOROUGH") else f"sh;{script};{build}"


def options_of(build, cache):
    """The CMake options under which another build has the dependencies and objects of that one."""
    shared = re.compile(r"ROWJIT_(UNITY|CUDA|\w+_INCLUDE_DIR)|(fmt|xbyak|CLI11|zydis)_DIR")
    fetched = build / cache.get("FETCHCONTENT_BASE_DIR", "_deps")
    return [
        f"-DCMAKE_CXX_COMPILER_LAUNCHER={reusing(build)}",
        f"-DPython3_EXECUTABLE={sys.executable}",
        *(f"-D{name}={value}" for name, value in cache.items() if shared.fullmatch(name)),
        *(f"-DFETCHCONTENT_SOURCE_DIR_{x.name[:-4].upper()}={x}" for x in fetched.glob("*-src")),
    ]


def write_project(folder, language, lines):
    """It has only that language, and its program is `engine`."""
    folder.mkdir(exist_ok=True)
    source = Path(shutil.copy(SOURCES[language], folder)).name
    head = f"cmake_minimum_required(VERSION 3.22)\nproject(engine {language})\n"
    (folder / "CMakeLists.txt").write_text(f"{head}add_executable(engine {source})\n{lines}")


def install(build, folder, *options):
    """Gives a prefix that was moved after it was installed."""
    run("cmake", "--install", build, "--prefix", folder / "first", *options)
    return (folder / "first").rename(folder / "moved")


def files_in(prefix):
    return {str(path.relative_to(prefix)) for path in prefix.rglob("*") if not path.is_dir()}


def library_folder(prefix):
    return next(prefix.rglob("librowjit.*")).parent


def through_find_package(prefix, folder, language):
    """Gives what the program prints."""
    write_project(folder, language, block("embedding.md", "find_package"))
    run("cmake", "-S", folder, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder / "build")
    return run(folder / "build/engine")


def through_pkg_config(prefix, folder):
    """Likewise."""
    libraries = library_folder(prefix)
    folders = {"PKG_CONFIG_PATH": libraries / "pkgconfig", "LD_LIBRARY_PATH": libraries}
    env = {name: f"{path}:{os.getenv(name, '')}".rstrip(":") for name, path in folders.items()}
    shutil.copy(SOURCES["C"], folder)
    script = 'cc() { "$CC" "$@"; }\n' + block("embedding.md", "pkg-config --cflags")
    return run("sh", "-ec", script, env=env, cwd=folder)
