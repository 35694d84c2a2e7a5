"""What `cmake --install` makes of the build at hand, which is static unless asked otherwise."""

import shlex

import pytest
from consumer import (
    PRINTS,
    ROOT,
    copy_checkout,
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


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    return install(build, tmp_path_factory.mktemp("prefix"))


@pytest.mark.parametrize("language", ["C", "CXX"])
def test_find_package(prefix, tmp_path, language):
    assert through_find_package(prefix, tmp_path, language) == PRINTS[language]


def test_pkg_config(prefix, tmp_path):
    assert through_pkg_config(prefix, tmp_path) == PRINTS["C"]


def test_a_later_version_is_not_found(prefix, tmp_path):
    write_project(tmp_path, "C", "find_package(rowjit 0.999 REQUIRED)")
    options = ["-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    assert "considered but not accepted" in run("cmake", *options, succeeds=False)


def test_the_command_runs(prefix):
    assert "back end" in run(prefix / "bin/rowjit", "info")


def test_the_headers_are_the_public_ones(prefix):
    public = {path.name for path in (ROOT / "include/rowjit").glob("*.h*")}
    assert files_in(prefix / "include/rowjit") == public


def test_no_package_file_names_the_checkout_or_the_build(prefix, build):
    for path in [*prefix.rglob("rowjit*.cmake"), *prefix.rglob("rowjit.pc")]:
        assert f"{ROOT}/" not in path.read_text()
        assert f"{build}/" not in path.read_text()


def test_a_component_installs_alone(build, tmp_path):
    assert files_in(install(build, tmp_path, "--component", "rowjit_command")) == {"bin/rowjit"}


def test_the_manual_installs_a_shared_library(build, cache, tmp_path):
    source, prefix = copy_checkout(tmp_path / "source"), tmp_path / "prefix"
    lines = block("embedding.md", "cmake --install").replace("/opt/rowjit", str(prefix))
    lines = lines.replace(
        "cmake --preset", f"cmake {shlex.join(options_of(build, cache))} --preset"
    )
    run("sh", "-ec", lines, cwd=source, env={"CMAKE_BUILD_PARALLEL_LEVEL": "1"})
    assert (library_folder(prefix) / "librowjit.so.0").exists()
    assert "back end" in run(prefix / "bin/rowjit", "info")
