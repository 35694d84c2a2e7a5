"""Casts, and integers in and out of a formula. The values are tested in C++."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch

import rowjit
import rowjit.torch
from rowjit import ir

X = np.random.default_rng(0).normal(size=(6, 40)).astype(np.float32)


@rowjit.op
def quantize(x):
    scale = ir.max(abs(x)) / 127
    return {"q": ir.cast(x / scale, "i8"), "scale": scale, "half": ir.cast(x, "bf16")}


@rowjit.op
def dequantize(q, scale: ir.Row):
    return q * scale


def test_an_output_that_is_a_cast_has_that_dtype():
    q, scale, half = pickle.loads(pickle.dumps(quantize))(X)
    assert (q.dtype, scale.dtype, half.dtype) == (np.int8, np.float32, ml_dtypes.bfloat16)
    np.testing.assert_array_equal(q, np.rint(X / scale))
    np.testing.assert_array_equal(half, X.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_integer_data_gives_f32_unless_an_input_is_f64(dtype):
    q, scale = np.arange(-128, 128, dtype=np.int8).reshape(4, 64), np.arange(1, 5).astype(dtype)
    y = dequantize(q, scale)
    assert y.dtype == (np.float64 if dtype == np.float64 else np.float32)
    np.testing.assert_array_equal(y, q * scale[:, None].astype(np.float64))


def test_positions_stay_exact_in_a_cast_and_integers_can_be_ranked():
    @rowjit.op
    def best(x, given: ir.Index, *, k=3):
        values, indices = ir.top_k(ir.cast(x * 9, "i8"), k)
        return {
            "values": ir.cast(values, "f16"),
            "indices": ir.cast(indices, "i32"),
            "first": ir.cast(ir.argmax(x), "i32"),
            "same": ir.cast(given, "i32"),
        }

    given = np.array([2**24 + 1, -(2**31) + 1, 2**40, 0, -1, 7])
    for x in (X, (X * 3).astype(np.int16)):
        values, indices, first, same = best(x, given)
        whole = np.rint(x * 9)
        order = np.argsort(-whole, kind="stable")[:, :3]
        assert [a.dtype for a in (values, indices, first, same)] == ["f2", "i4", "i4", "i4"]
        np.testing.assert_array_equal(indices, order)
        np.testing.assert_array_equal(values, np.take_along_axis(whole, order, -1))
        np.testing.assert_array_equal(first.ravel(), x.argmax(-1))
        np.testing.assert_array_equal(same.ravel(), given.clip(max=2**31 - 1))


@pytest.mark.parametrize("dtype", ["f64", "u8", "bool", "i9", np.int8])
def test_a_cast_to_another_dtype_is_refused(dtype):
    with pytest.raises(rowjit.Error, match="cast: expected f32, f16, bf16, i32, i64 or i8"):
        rowjit.op(lambda x: ir.cast(x, dtype))


@pytest.mark.parametrize("compiled", [False, True])
def test_wrapped_casts_and_integer_inputs(compiled):
    to_integers, back = rowjit.torch.wrap(quantize), rowjit.torch.wrap(dequantize)

    def both(x):
        q, scale, half = to_integers(x)
        return q, half, back(q, scale)

    x = torch.tensor(X, dtype=torch.float64, requires_grad=True)
    run = torch.compile(both, backend="aot_eager", fullgraph=True) if compiled else both
    q, half, y = run(x)
    assert (q.dtype, half.dtype, y.dtype) == (torch.int8, torch.bfloat16, torch.float64)
    assert not q.requires_grad

    scale = x.abs().amax(-1, keepdim=True) / 127
    expected = (x / scale).round() * scale
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(
        torch.autograd.grad(y.square().sum() + half.sum(), x),
        torch.autograd.grad(expected.square().sum() + x.sum(), x),
    )
