import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest


def pytest_addoption(parser):
    built = Path(__file__).parents[2] / "build/release/rowjit"
    parser.addoption("--rowjit", default=str(built), help="the command under test")


class Command:
    """Runs rowjit in the current folder."""

    def __init__(self, path):
        self.path = path
        self.log = []

    def start(self, *args, prefix=(), env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | options
        return subprocess.Popen(
            [*prefix, self.path, *args],
            env=os.environ | (env or {}),
            stderr=subprocess.PIPE,
            **options,
        )

    def __call__(self, *args, feed=None, status=0, **options):
        if feed is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*args, **options) as process:
            try:
                stdout, stderr = process.communicate(feed, timeout=120)
            finally:
                process.kill()
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(args, status, stdout, stderr.decode())

    def text(self, *args, **options):
        return self(*args, **options).stdout.decode()

    def info(self, **options):
        lines = self.text("info", **options).splitlines()
        return {label: value.strip() for label, value in (x.split("  ", 1) for x in lines)}

    def run(self, op, outputs, *words, env=None, prefix=(), **inputs):
        """Saves the inputs, and gives the outputs named. Standard error is kept in `log`."""
        for name, array in inputs.items():
            np.save(f"{name}.npy", array)
        files = [f"{name}={name}.npy" for name in [*inputs, *outputs]]
        self.log = self("run", op, *files, *words, env=env, prefix=prefix).stderr.splitlines()
        return {name: np.load(f"{name}.npy") for name in outputs}

    def logged(self, start):
        return [line for line in self.log if line.startswith(f"rowjit: {start}")]

    def fails(self, *args, **options):
        """Gives the message, having checked that it is one line and that no file changed."""
        before = snapshot()
        result = self(*args, status=1, **options)
        assert snapshot() == before
        assert not result.stdout
        assert result.stderr.startswith("rowjit: error: ")
        assert result.stderr.count("\n") == 1
        return result.stderr


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def is_thorough():
    return int(os.environ.get("TEST_THOROUGH") or 0) != 0


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def rowjit(request, tmp_path, tmp_path_factory, monkeypatch):
    """The command, in an empty folder, with no ROWJIT_ variable set and a store of its own."""
    path = request.config.invocation_params.dir / request.config.getoption("--rowjit")
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("ROWJIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return Command(path)


@pytest.fixture
def jit(rowjit):
    """The name of the CPU's back end, which must generate code."""
    name = rowjit.info()["back end"].split()[0]
    if name == "portable":
        pytest.skip("this CPU runs no generated code")
    return name


@pytest.fixture
def unprivileged():
    """A command prefix under which file permissions hold for root too."""
    drop = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override")
    return drop if os.geteuid() == 0 else ()


@pytest.fixture
def hide(rowjit):
    """Gives the variables under which the loader does not find libraries so named."""
    shim = rowjit.path.parent / "shims/libhide_library.so"
    return lambda name: {"LD_AUDIT": str(shim), "HIDE_LIBRARY": name}


@pytest.fixture
def nvrtc(rowjit):
    """Requires that the command can compile for a GPU."""
    with rowjit.start("dump", "softmax_backward cols=1", "--stage=ptx", "--target=sm_90") as dump:
        _, error = dump.communicate()
    if re.search(b"no CUDA back end|NVRTC was not found", error):
        give_up(f"CUDA is missing: {error.decode()}")


@pytest.fixture
def stand_in(rowjit, nvrtc, monkeypatch):
    """Makes the stand-in the driver, with its two devices."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rowjit.path.parent / "stand_in"), prepend=":")


@pytest.fixture
def quick_compiles(monkeypatch):
    """Gives the stand-in a GPU that NVRTC does not know, and so makes no machine code for."""
    if not is_thorough():
        monkeypatch.setenv("STAND_IN_ARCH", "91")
        monkeypatch.setenv("STAND_IN_DRIVER_VERSION", "13990")


@pytest.fixture
def gpu(request, rowjit, nvrtc):
    """A real GPU if there is one, and otherwise the stand-in."""
    if "cuda:0" not in rowjit.text("info"):
        request.getfixturevalue("stand_in")


@pytest.fixture
def x(rowjit):
    """An ordinary input, saved as x.npy."""
    array = np.random.default_rng(0).standard_normal((5, 37), dtype=np.float32)
    np.save("x.npy", array)
    return array
