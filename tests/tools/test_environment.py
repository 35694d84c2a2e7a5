"""Each ROWJIT_ variable has an effect that can be seen from outside."""

import os
import re
import subprocess

import numpy as np
import pytest
from formulas import assert_close, randn, softmax


@pytest.fixture
def jit(rowjit):
    if rowjit.info()["back end"].startswith("portable"):
        pytest.skip("this CPU runs no generated code")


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
