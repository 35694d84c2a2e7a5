"""Each ROWJIT_ variable has an effect that can be seen from outside."""

import os
import pwd
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from formulas import assert_close, randn, softmax
from test_warm import DOUBLE


def run(rowjit, shape=(3, 100), **settings):
    """Runs softmax with these settings, checks it, and gives the result."""
    x = randn(*shape)
    env = {f"ROWJIT_{name}": value for name, value in settings.items()}
    y = rowjit.run("softmax", ["y"], env=env, x=x)["y"]
    assert_close(y, softmax(x))
    return y


@pytest.mark.usefixtures("jit")
@pytest.mark.parametrize(
    ("level", "kinds"), [("0", []), ("1", ["compiled"]), ("2", ["compiled", "call"])]
)
def test_verbose(rowjit, level, kinds):
    run(rowjit, VERBOSE=level)
    assert [line.split()[:2] for line in rowjit.log] == [["rowjit:", kind] for kind in kinds]


@pytest.mark.parametrize(
    ("name", "value"),
    [("JIT", "off"), ("JIT", "OFF"), ("JIT", "0"), ("JIT", "False"), ("MAX_ISA", "Portable")],
)
def test_interpreter_on_request(rowjit, name, value):
    run(rowjit, VERBOSE="2", **{name: value})
    [call] = rowjit.log
    assert "on the interpreter" in call
    assert rowjit.info(env={f"ROWJIT_{name}": value})["back end"].startswith("portable")


@pytest.mark.usefixtures("jit")
def test_max_isa_avx2(rowjit):
    run(rowjit, VERBOSE="1", MAX_ISA="AVX2")
    [compiled] = rowjit.logged("compiled")
    assert " for avx2 " in compiled


@pytest.mark.usefixtures("jit")
def test_specialize_changes_the_kernel_and_not_the_bits(rowjit):
    results = []
    for value, cols in [("always", "100"), ("never", r"\d+\.\.\d+"), ("auto", r"\d+\.\.\d+")]:
        results.append(run(rowjit, VERBOSE="1", SPECIALIZE=value).tobytes())
        [compiled] = rowjit.logged("compiled")
        assert re.search(f" cols={cols} ", compiled)
    assert len(set(results)) == 1


@pytest.mark.usefixtures("jit")
def test_cache_capacity_bounds_the_kernels_kept(rowjit):
    """The command makes a single call, so it takes the demo to fill a cache."""
    demo = rowjit.path.with_name("rowjit_demo")
    env = os.environ | {"ROWJIT_CACHE_CAPACITY": "2"}
    report = subprocess.check_output([demo], env=env, text=True)
    assert re.findall(r" [1-9]\d* evictions; (\d+) kernels", report) == ["2", "2"]


@pytest.mark.usefixtures("jit")
def test_cache_bytes_bounds_their_size(rowjit):
    demo = rowjit.path.with_name("rowjit_demo")
    env = os.environ | {"ROWJIT_CACHE_BYTES": "32K"}
    report = subprocess.check_output([demo], env=env, text=True)
    sizes = re.findall(r" [1-9]\d* evictions; \d+ kernels in (\d+) KiB", report)
    assert [0 < int(size) <= 32 for size in sizes] == [True, True]


@pytest.mark.usefixtures("jit")
def test_verify_checks_the_kernel(rowjit):
    run(rowjit, VERBOSE="1", VERIFY="TRUE")
    assert len(rowjit.logged("verified softmax")) == 1


@pytest.mark.usefixtures("jit", "x")
def test_perf_map_names_the_kernel(rowjit):
    for value in ["off", "on"]:
        env = {"ROWJIT_PERF_MAP": value, "ROWJIT_SPECIALIZE": "always"}
        with rowjit.start("run", "softmax", "x=x.npy", "y=y.npy", env=env) as process:
            assert process.wait() == 0
        path = Path(f"/tmp/perf-{process.pid}.map")
        assert path.exists() == (value == "on")
    text = path.read_text()
    path.unlink()
    assert re.fullmatch(r"[0-9a-f]+000 [0-9a-f]+000 rowjit softmax dtype=f32 cols=37\n", text)


def test_store_is_in_the_users_cache(rowjit, monkeypatch):
    def store(**env):
        return rowjit.info(env=env)["ROWJIT_CACHE_DIR"]

    assert store(XDG_CACHE_HOME="/x", HOME="/h") == "/x/rowjit"
    assert store(XDG_CACHE_HOME="", HOME="/h") == "/h/.cache/rowjit"
    assert store(ROWJIT_CACHE_DIR="Here") == str(Path("Here").resolve())
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    assert store() == "off"
    run(rowjit)
    assert not rowjit.log
    assert "ROWJIT_CACHE_DIR" in rowjit.fails("warm", "-", feed=b"softmax cols=8")


@pytest.mark.usefixtures("jit")
def test_tilde_is_the_home_folder(rowjit, x, monkeypatch):
    home = Path("home").resolve()
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    Path("x.npy").rename(home / "x.npy")
    (home / "double.rjir").write_text(DOUBLE)
    (home / "m.txt").write_text("@~/double.rjir cols=2\n")

    rowjit("run", "@~/double.rjir", "x=~/x.npy", "y=~/y.npy", env={"ROWJIT_RECORD": "~/run.txt"})
    assert np.array_equal(np.load(home / "y.npy"), 2 * x)
    rowjit("warm", "~/m.txt", env={"ROWJIT_CACHE_DIR": "~/a"})
    rowjit("warm", "~/run.txt", env={"XDG_CACHE_HOME": "~"})
    rowjit("warm", "~/m.txt", "--dir=~/b")
    assert f"{home}/b: 0 kernels compiled" in rowjit.text("warm", "~/b")
    assert f"{home}/b: 1 kernel of this build" in rowjit.text("cache", "verify", "--dir=~/b")
    assert os.listdir() == ["home"]
    assert {path.name for path in home.iterdir() if path.is_dir()} == {"a", "b", "rowjit"}


def test_only_a_leading_tilde_with_a_home_is_expanded(rowjit, monkeypatch):
    def store(path):
        return Path(rowjit.info(env={"ROWJIT_CACHE_DIR": path})["ROWJIT_CACHE_DIR"])

    assert store("~root/k") == Path(pwd.getpwnam("root").pw_dir, "k")
    for path in ["./~/k", "k~", "~no such user/k"]:
        assert store(path) == Path(path).absolute()
    monkeypatch.delenv("HOME", raising=False)
    assert "HOME is not set" in rowjit.fails("cache", "list", "--dir=~/k")
    run(rowjit, RECORD="~/run.txt")
    [warning] = rowjit.log
    assert "ROWJIT_RECORD: ~/run.txt: HOME is not set" in warning


@pytest.mark.usefixtures("jit")
def test_commands_work_when_no_thread_can_start(rowjit):
    def ask_for_huge_stacks():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 47, 1 << 47))

    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("needs a stack limit that can be raised")
    host = {"preexec_fn": ask_for_huge_stacks, "env": {"ROWJIT_NUM_THREADS": "4"}}
    x = randn(2048, 512)
    np.save("x.npy", x)
    rowjit("run", "softmax", "x=x.npy", "y=y.npy", **host)
    assert_close(np.load("y.npy"), softmax(x))
    words = ["warm", "-", "--target=avx2"]
    assert "2 kernels compiled" in rowjit.text(*words, feed=b"softmax cols=1,2", **host)
    assert "passed" in rowjit.text("selftest", "--device=cpu", "--op=softmax", "--quick", **host)


@pytest.mark.usefixtures("jit")
def test_explain(rowjit):
    def explain(**env):
        lines = rowjit.text("explain", "softmax", "cols=100", env=env).splitlines()
        return dict(re.split("  +", line, maxsplit=1) for line in lines)

    assert re.fullmatch(r"softmax dtype=f32 cols=97\.\.1\d\d", explain()["kernel"])
    assert explain(ROWJIT_SPECIALIZE="always")["kernel"] == "softmax dtype=f32 cols=100"
    assert "an error" in explain(ROWJIT_JIT="cache-only")["from"]
    assert "interpreter" in explain(ROWJIT_JIT="off")["kernel"]


@pytest.mark.usefixtures("jit")
def test_num_threads_changes_the_workers_and_not_the_bits(rowjit):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    results = []
    for count in "12":
        results.append(run(rowjit, (2048, 1024), VERBOSE="2", NUM_THREADS=count))
        [call] = rowjit.logged("call")
        assert f" {count} thread" in call
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ROWJIT_JIT", "off"),
        ("ROWJIT_MAX_ISA", "avx2"),
        ("ROWJIT_SPECIALIZE", "never"),
        ("ROWJIT_CACHE_CAPACITY", "7"),
        ("ROWJIT_CACHE_BYTES", "12345"),
        ("ROWJIT_JIT", "cache-only"),
        ("ROWJIT_CACHE_DIR", "/Some/Store"),
        ("ROWJIT_CACHE_DIR", "off"),
        ("ROWJIT_DISK_BYTES", "54321"),
        ("ROWJIT_RECORD", "/Some/File"),
        ("ROWJIT_VERIFY", "on"),
        ("ROWJIT_PERF_MAP", "on"),
        ("ROWJIT_NUM_THREADS", "37"),
        ("ROWJIT_VERBOSE", "2"),
    ],
)
def test_info_shows_the_setting_in_force(rowjit, name, value):
    assert rowjit.info()[name] != value
    assert rowjit.info(env={name: value})[name] == value


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("MAX_ISA", "sse", "avx2"),
        ("SPECIALIZE", "sometimes", "always"),
        ("CACHE_CAPACITY", "-1", "number"),
        ("NUM_THREADS", "2.5", "CPUs"),
        ("VERBOSE", "loud", "0, 1 or 2"),
        ("RECORD", "1", "a file"),
        ("DISK_BYTES", "lots", "64M"),
        ("VERIFY", "maybe", "on or off"),
        ("CACHE_DIRS", "x", "did you mean 'ROWJIT_CACHE_DIR'?"),
        ("THREADS", "2", "ROWJIT_NUM_THREADS"),
    ],
)
def test_bad_value_or_unknown_name_gives_one_warning(rowjit, name, value, allowed):
    run(rowjit, **{name: value})
    [warning] = rowjit.log
    assert warning.startswith("rowjit: warning: ")
    assert f"ROWJIT_{name}" in warning
    assert allowed in warning


@pytest.mark.parametrize("words", ["info", "run softmax x=x.npy y=y.npy"])
def test_bad_jit_is_an_error(rowjit, x, words):
    message = rowjit.fails(*words.split(), env={"ROWJIT_JIT": "of"})
    assert "ROWJIT_JIT" in message
    assert "'of'" in message
