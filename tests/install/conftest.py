import os
import re
from pathlib import Path

import pytest
from consumer import ROOT


def pytest_addoption(parser):
    parser.addoption("--build", default=str(ROOT / "build/release"), help="a finished build")


@pytest.fixture(scope="session")
def build(request):
    return Path(request.config.getoption("--build")).resolve()


@pytest.fixture(scope="session")
def cache(build):
    """The variables of that build."""
    return dict(re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.M))


@pytest.fixture(scope="session", autouse=True)
def environment(cache):
    """Consumers get the tools and the dependencies of that build, and no setting of rowjit's."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("ROWJIT_")]:
            patch.delenv(name)
        patch.setenv("ROWJIT_CACHE_DIR", "off")
        patch.setenv("PATH", str(Path(cache["CMAKE_COMMAND"]).parent), prepend=os.pathsep)
        patch.setenv("CMAKE_GENERATOR", cache["CMAKE_GENERATOR"])
        patch.setenv("CC", cache["CMAKE_C_COMPILER"])
        patch.setenv("CXX", cache["CMAKE_CXX_COMPILER"])
        for folder in filter(None, cache.get("CMAKE_PREFIX_PATH", "").split(";")):
            patch.setenv("CMAKE_PREFIX_PATH", folder, prepend=os.pathsep)
            patch.setenv("PKG_CONFIG_PATH", f"{folder}/lib/pkgconfig", prepend=os.pathsep)
        yield
