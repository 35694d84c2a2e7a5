"""rowjit selftest."""

import re

import pytest
from conftest import is_thorough
from formulas import FUSED_OPS, KEYED_OPS, OPS


def verdicts(text):
    lines = re.findall(r"^(\w+) +(\S+) +(ok|FAILED) ", text, re.MULTILINE)
    return {(op, backend): verdict for op, backend, verdict in lines}


@pytest.fixture
def tiers(rowjit):
    """The CPU's back ends."""
    best = rowjit.info()["back end"].split()[0]
    if best == "portable":
        pytest.skip("this CPU runs no generated code")
    return ["avx2", "avx512"] if best == "avx512" else ["avx2"]


@pytest.fixture
def skewed(rowjit):
    return {"LD_PRELOAD": str(rowjit.path.parent / "shims/libskewed_exp.so")}


def test_every_op_passes_on_the_cpu(rowjit, tiers):
    text = rowjit.text("selftest", "--device", "cpu", *([] if is_thorough() else ["--quick"]))
    ops = OPS + FUSED_OPS + KEYED_OPS
    assert verdicts(text) == {(op, tier): "ok" for op in ops for tier in tiers}
    assert ("left out: avx512: this CPU" in text) == ("avx512" not in tiers)


def test_every_shape_passes_on_the_cpu(rowjit, tiers):
    ops = ["layer_norm_backward", "cross_entropy", "top_k", "sparse_adam"]
    text = rowjit.text("selftest", "--device", "cpu", "--op", *ops)
    assert verdicts(text) == {(op, tier): "ok" for op in ops for tier in tiers}


@pytest.mark.usefixtures("gpu", "quick_compiles")
def test_a_gpu_passes(rowjit):
    ops = ["layer_norm_backward", "log_softmax", "sparse_adam"]  # Each kernel costs a compile.
    text = rowjit.text("selftest", "--quick", "--device", "cuda", "--op", *ops)
    assert verdicts(text) == {(op, "cuda:0"): "ok" for op in ops}


def test_a_difference_of_a_few_parts_in_100000_fails(rowjit, tiers, skewed):
    words = ["selftest", "--quick", "--device=cpu", "--op", "rms_norm", "softmax"]
    result = rowjit(*words, env=skewed, status=1)
    expected = {"rms_norm": "ok", "softmax": "FAILED"}
    text = result.stdout.decode()
    assert verdicts(text) == {(op, tier): expected[op] for op in expected for tier in tiers}
    assert re.search(r"f32 \d+x\d+: element \d+ of y is \S+, expected \S+ within", text)
    assert result.stderr == f"rowjit: error: {len(tiers)} of {2 * len(tiers)} checks failed\n"


@pytest.mark.usefixtures("stand_in", "quick_compiles")
def test_each_gpu_is_compared_and_marked_as_simulated(rowjit, skewed):
    text = rowjit.text("selftest", "--quick", "--op=softmax", env=skewed, status=1)
    for device in ["cuda:0", "cuda:1"]:
        assert re.search(rf"^softmax +{device} +FAILED .*\(simulated\)$", text, re.MULTILINE)


@pytest.mark.usefixtures("stand_in", "quick_compiles")
def test_a_failing_driver_is_a_failure(rowjit):
    env = {"STAND_IN_FAIL": "cuLaunchKernel:0:719"}
    words = ["selftest", "--quick", "--device=cuda:1", "--op=softmax_backward"]
    text = rowjit.text(*words, env=env, status=1)
    assert verdicts(text) == {("softmax_backward", "cuda:1"): "FAILED"}
    assert "cuLaunchKernel" in text


@pytest.mark.usefixtures("tiers", "stand_in")
@pytest.mark.parametrize(("library", "reason"), [("libcuda.", "driver"), ("libnvrtc", "NVRTC")])
def test_a_gpu_that_cannot_be_used_is_left_out_unless_asked_for(rowjit, hide, library, reason):
    words = ["selftest", "--quick", "--op=softmax"]
    text = rowjit.text(*words, env=hide(library))
    assert re.search(f"^left out: cuda.*{reason}", text, re.MULTILINE)
    assert not any(backend.startswith("cuda") for _, backend in verdicts(text))
    assert reason in rowjit.fails(*words, "--device=cuda", env=hide(library))


@pytest.mark.usefixtures("tiers")
def test_settings_leave_back_ends_out(rowjit):
    words = ["selftest", "--quick", "--device=cpu", "--op=softmax"]
    text = rowjit.text(*words, env={"ROWJIT_MAX_ISA": "avx2"})
    assert verdicts(text) == {("softmax", "avx2"): "ok"}
    assert "left out: avx512: " in text
    assert "nothing to check: avx2: ROWJIT_JIT" in rowjit.fails(*words, env={"ROWJIT_JIT": "off"})


def test_unknown_op(rowjit):
    assert "sofmax" in rowjit.fails("selftest", "--op", "sofmax")
