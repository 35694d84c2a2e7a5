"""rowjit through FetchContent, as a shared library. The tests share one build.

That takes most of its objects from the build at hand. With TEST_THOROUGH=1 it compiles them all,
which takes minutes.
"""

import json
import re
import shutil

import pytest
from consumer import (
    PRINTS,
    ROOT,
    files_in,
    install,
    library_folder,
    options_of,
    run,
    through_find_package,
    through_pkg_config,
    write_project,
)
from manual import block

# An engine's own settings, each of which would break the library if it took them over.
SETTINGS = """
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_UNITY_BUILD ON)
add_compile_options(-ffast-math)
"""
# A mangled name that is in no namespace below rowjit. Those of base/ are such too.
PUBLIC = re.compile(r"rowjit_\w+|_Z(N|NK|T[ISV]N)6rowjit(?!2ir|3jit|5cache|6detail|7runtime).*")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A repository of the working tree as it is."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copy(ROOT / "CMakeLists.txt", folder)
    for name in ["base", "cache", "cmake", "include", "ir", "jit", "runtime", "scripts"]:
        shutil.copytree(ROOT / name, folder / name)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in ["init -b main", "add .", "commit --no-gpg-sign --no-verify -m rowjit"]:
        run("git", *settings, *words.split(), cwd=folder)
    return folder.as_uri()


def configure(folder, *options):
    run("cmake", "-S", folder, "-B", folder / "build", *options)


@pytest.fixture(scope="module")
def project(url, build, cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    write_project(folder, "CXX", SETTINGS + block("embedding.md", "FetchContent"))
    configure(
        folder,
        f"-DROWJIT_URL={url}",
        "-DBUILD_SHARED_LIBS=ON",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        *options_of(build, cache),
    )
    run("cmake", "--build", folder / "build", "--parallel", "1")
    return folder


@pytest.fixture(scope="module")
def installed_by_default(project):
    run("cmake", "--install", project / "build", "--prefix", project / "default")
    return files_in(project / "default")


@pytest.fixture(scope="module")
def prefix(project, installed_by_default):
    configure(project, "-DROWJIT_INSTALL=ON")
    run("cmake", "--build", project / "build", "--parallel", "1")
    return install(project / "build", project)


def symbols(*arguments):
    """Pairs of a kind and a mangled name."""
    lines = run("nm", "--defined-only", "--extern-only", *arguments)
    return re.findall(r"^\w+ (\w) ([^@\s]+)", lines, re.M)


def flags_of(project, target):
    """Those of each of its objects."""
    commands = json.loads((project / "build/compile_commands.json").read_text())
    return [re.findall(r" (-\S+)", x["command"]) for x in commands if target in x["command"]]


def test_the_engine_runs(project):
    assert run(project / "build/engine") == PRINTS["CXX"]


def test_only_the_standard_and_the_public_headers_reach_the_engine(project):
    include = f"-I{project}/build/_deps/rowjit-src/include"
    assert flags_of(project, "/engine.dir/") == [[include, "-std=gnu++20", "-o", "-c"]]


def test_the_settings_of_the_engine_do_not_break_the_library(project):
    for layer in ["base", "ir", "jit", "cache", "runtime"]:
        commands = flags_of(project, f"/rowjit_{layer}.dir/")
        assert commands
        for flags in commands:
            assert flags.index("-ffast-math") < flags.index("-fno-fast-math")
            assert "-fvisibility=hidden" not in flags
            assert "-std=c++20" in flags


def test_it_installs_nothing_unless_asked(installed_by_default):
    assert not installed_by_default


def defined_in_base(project):
    objects = (project / "build/_deps/rowjit-build/base").rglob("*.o")
    return {name for kind, name in symbols(*objects) if kind == "T"}


def test_only_public_symbols_are_exported(project, prefix):
    exported = symbols("--dynamic", library_folder(prefix) / "librowjit.so")
    assert defined_in_base(project).isdisjoint(name for _, name in exported)
    assert [name for kind, name in exported if kind != "A" and not PUBLIC.fullmatch(name)] == []


def test_every_public_function_is_exported(project, prefix):
    objects = (project / "build/_deps/rowjit-build").rglob("*.o")
    templates = re.compile(r"_ZN6rowjit(7prepare|15workspace_bytes)I|_ZNK6rowjit8PreparedI")
    public = {
        name
        for kind, name in symbols(*objects)
        if PUBLIC.fullmatch(name) and (kind == "T" or templates.match(name))
    }
    exported = {name for _, name in symbols("--dynamic", library_folder(prefix) / "librowjit.so")}
    assert len(public) > 150
    assert public - exported == defined_in_base(project)


def test_it_has_a_soname_and_versions_and_stays_loaded(prefix):
    text = run("readelf", "-d", "--dyn-syms", "--wide", library_folder(prefix) / "librowjit.so")
    assert re.search(r"\(SONAME\).*\[librowjit\.so\.\d+\]", text)
    assert "NODELETE" in text
    assert " rowjit_op_run@@ROWJIT_C_1\n" in text
    assert re.search(r" _ZN6rowjit5statsEv@@ROWJIT_CXX_\d+\.\d+\n", text)


def test_find_package(prefix, tmp_path):
    assert through_find_package(prefix, tmp_path, "C") == PRINTS["C"]


def test_pkg_config(prefix, tmp_path):
    assert through_pkg_config(prefix, tmp_path) == PRINTS["C"]
