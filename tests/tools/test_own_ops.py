"""`rowjit run` and `rowjit dump` on a user's op, as IR text."""

from pathlib import Path

import numpy as np
import pytest
from formulas import randn

GOLDEN = Path(__file__).resolve().with_name("version1.rjir")


@pytest.mark.parametrize("jit", ["on", "off"])
def test_text_of_version_1_keeps_its_meaning(rowjit, jit):
    x, gain, target = randn(4, 37, 3), randn(37), randn(4, 1, 3)
    x[:, 0] = -1
    x[0, 1] = gain[1] = 0
    keep = np.arange(x.size).reshape(x.shape) % 111 % 5 != 4
    inputs = {"x": x, "gain": gain, "target": target, "weight": np.float64(3)}
    inputs = {name: array.astype(np.float32) for name, array in inputs.items()}
    x, gain, target, weight = (array.astype(np.float64) for array in inputs.values())
    gain = gain[:, None]

    mean = x.mean(1, keepdims=True)
    rstd = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
    normalized = (x - mean) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    e = np.where(keep & ((x <= 0.5) | (x < target)) & (x != gain), np.exp(normalized), 0)
    y = np.maximum(e / e.sum(1, keepdims=True) * np.sqrt(abs(gain)), 0.001)
    expected = {
        "y": y,
        "stats": (mean * rstd + x.max(1, keepdims=True))[:, 0] / 37,
        "sums": y.sum((0, 2)),
        "loss": y.sum() * weight / 12,
    }
    words = ["axis=1", "shift=-0.001"]
    env = {"ROWJIT_JIT": jit}
    actual = rowjit.run(f"@{GOLDEN}", expected, *words, env=env, keep=keep, **inputs)
    for name, array in actual.items():
        assert (array.dtype, array.shape) == (np.float32, expected[name].shape)
        np.testing.assert_allclose(array, expected[name], rtol=3e-6)


@pytest.mark.parametrize("jit", ["on", "off"])
def test_an_input_broadcasts_and_its_gradient_is_summed(rowjit, jit):
    Path("product.rjir").write_text(
        "rowjit-ir 1\nrow_axis row\ncolumn_axis col\n"
        "input x float [row col]\ninput w float [row col]\n"
        "output y float [row col]\noutput dw float [row col]\n"
        "%x = load x\n%w = load w\n%y = mul %x %w\n%a = store y %y\n%b = store dw %y\n"
    )
    x, w = randn(2, 5, 3, 8).astype(np.float16), randn(5, 1, 8).astype(np.float16)
    got = rowjit.run("@product.rjir", ["y", "dw"], env={"ROWJIT_JIT": jit}, x=x, w=w)
    assert np.array_equal(got["y"], x * w)
    assert (got["dw"].dtype, got["dw"].shape) == (np.float32, w.shape)
    exact = (x.astype(np.float64) * w).sum((0, 2))[:, None]
    np.testing.assert_allclose(got["dw"], exact, rtol=1e-6, atol=1e-6)


def test_dump_takes_a_file_and_its_ir_can_be_run(rowjit, x):
    Path("My.rjir").write_text(rowjit.text("dump", "rms_norm cols=8", "--stage=ir"))
    own = rowjit.run("@My.rjir", ["y"], "eps=1e-6", "x=x.npy")
    assert np.array_equal(own["y"], rowjit.run("rms_norm", ["y"], "x=x.npy")["y"])

    descriptor = f"@{GOLDEN} dtype=bf16 cols=768 gain=f32 loss"
    plan = rowjit.text("dump", descriptor, "--stage=plan", "--target=avx2")
    assert plan.startswith("@golden.rjir dtype=bf16 cols=768 gain=f32 loss for avx2\n")
    assert "__global__" in rowjit.text("dump", descriptor, "--stage=cuda", "--target=sm_90")


def test_tensors_may_have_the_names_of_those_of_a_norm(rowjit):
    Path("scale.rjir").write_text(
        "rowjit-ir 1\nrow_axis r\ncolumn_axis c\n"
        "input mean float [r c]\ninput weight float [c]\ninput bias bool [c]\n"
        "output y float [r c]\n"
        "%x = load mean\n%w = load weight\n%b = load bias\n%0 = constant 0\n%keep = less %0 %b\n"
        "%xw = mul %x %w\n%y = select %keep %xw %0\n%out = store y %y\n"
    )
    data, weight = np.full((2, 3), 1 / 3), np.full(3, 1 / 7)
    keep = np.array([True, False, True])
    y = rowjit.run("@scale.rjir", ["y"], mean=data, weight=weight, bias=keep)["y"]
    assert y.dtype == np.float64
    assert np.array_equal(y, data * weight * keep)


def test_a_bad_file_is_named(rowjit):
    Path("bad.rjir").write_text("rowjit-ir 1\nrow_axis r\n%0 = lod x\n")
    Path("new.rjir").write_text("rowjit-ir 2\n")
    assert "@bad.rjir: ir: line 3: expected an opcode" in rowjit.fails("run", "@bad.rjir")
    assert "expected version 1, got '2'" in rowjit.fails("dump", "@new.rjir cols=8")
    for path in ["@missing.rjir", "@.", "@"]:
        assert f"{path}: expected a regular file" in rowjit.fails("dump", f"{path} cols=8")


def test_integers_go_in_and_a_cast_comes_out(rowjit):
    Path("halve.rjir").write_text(
        "rowjit-ir 1\nrow_axis row\ncolumn_axis col\n"
        "input x float [row col]\noutput q i8 [row col]\noutput y float [row col]\n"
        "%x = load x\n%half = constant 0.5\n%y = mul %x %half\n%q = cast i8 %y\n"
        "%a = store q %q\n%b = store y %y\n"
    )
    actual = rowjit.run("@halve.rjir", ["q", "y"], x=np.array([[1, 3, 5, 60000]], np.uint16))
    assert (actual["q"].dtype, actual["q"].tolist()) == (np.int8, [[0, 2, 2, 127]])
    assert (actual["y"].dtype, actual["y"].tolist()) == (np.float32, [[0.5, 1.5, 2.5, 30000]])
