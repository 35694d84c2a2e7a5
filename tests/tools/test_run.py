"""`rowjit run` on files as NumPy saves them."""

import io
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from formulas import OPS, assert_close, example, layer_norm, randn, softmax, statistics_type


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("op", OPS)
def test_every_op_gives_every_output(rowjit, op, dtype):
    inputs, expected = example(op, 7, 45, dtype)
    for name, actual in rowjit.run(op, expected, **inputs).items():
        assert actual.dtype == (dtype if name in ("y", "dx") else statistics_type(dtype))
        assert_close(actual, expected[name])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("descr", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
def test_format_order_and_byte_order(rowjit, version, order, descr):
    x = np.asarray(randn(3, 4, 21), dtype=descr, order=order)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    y = rowjit.run("layer_norm", ["y"], "x=x.npy")["y"]
    assert y.dtype == x.dtype.newbyteorder("=")
    assert_close(y, layer_norm(x))


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (5L, 37L), }",
        '{"shape":(5,37),"descr":"<f4","fortran_order":False}',
        " { 'descr' : '=f4' ,\t'fortran_order' : False , 'shape' : ( 5 , 37 , ) }\r\n",
    ],
)
def test_headers_of_other_writers(rowjit, x, header):
    start = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little")
    Path("x.npy").write_bytes(start + header.encode() + x.tobytes())
    assert_close(rowjit.run("softmax", ["y"], "x=x.npy")["y"], softmax(x))


@pytest.mark.parametrize("shape", [(9,), (3, 9), (2, 1, 2, 1, 2, 1, 2, 9)])
def test_output_has_the_bytes_that_numpy_would_write(rowjit, shape):
    x = randn(*shape)
    y = rowjit.run("softmax", ["y"], x=x)["y"]
    assert_close(y, softmax(x))
    again = io.BytesIO()
    np.save(again, y)
    assert Path("y.npy").read_bytes() == again.getvalue()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1, 2, -2])
def test_softmax_axis(rowjit, axis, order):
    x = np.asarray(randn(4, 19, 11), order=order)
    assert_close(rowjit.run("softmax", ["y"], f"axis={axis}", x=x)["y"], softmax(x, axis))


def test_norm_over_two_axes_with_a_fortran_weight(rowjit):
    x, weight = randn(4, 6, 11), np.asfortranarray(randn(6, 11, dtype=np.float64, seed=2))
    result = rowjit.run("layer_norm", ["y", "mean"], "axis=1", x=x, weight=weight)
    assert_close(result["y"], layer_norm(x, axes=(1, 2)) * weight)
    assert_close(result["mean"], x.mean((1, 2), keepdims=True))


@pytest.mark.parametrize("text", ["0.25", ".25", "+0.25", "2.5e-1", "25E-2"])
def test_spellings_of_a_number(rowjit, x, text):
    assert_close(rowjit.run("layer_norm", ["y"], f"eps={text}", x=x)["y"], layer_norm(x, 0.25))


@pytest.mark.parametrize("shape", [(0,), (0, 4), (2, 0), (2, 0, 3)])
@pytest.mark.parametrize("op", ["softmax", "layer_norm"])
def test_empty_array(rowjit, op, shape):
    assert rowjit.run(op, ["y"], x=np.zeros(shape, np.float32))["y"].shape == shape


def test_no_rows_give_zero_weight_gradients(rowjit):
    inputs, _ = example("layer_norm_backward", 0, 4)
    result = rowjit.run("layer_norm_backward", ["dweight", "dbias"], **inputs)
    assert result["dweight"].tolist() == result["dbias"].tolist() == [0, 0, 0, 0]


def test_float64_gradient_beside_float32_data(rowjit):
    inputs, expected = example("layer_norm_backward", 6, 30)
    inputs["dy"] = inputs["dy"].astype(np.float64)
    dx = rowjit.run("layer_norm_backward", ["dx"], **inputs)["dx"]
    assert dx.dtype == np.float32
    assert_close(dx, expected["dx"])


@pytest.mark.parametrize("weight_type", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("data_type", [np.float16, np.float32, np.float64])
def test_weights_of_any_float_type(rowjit, data_type, weight_type):
    x = randn(3, 20, dtype=data_type)
    weight, bias = (randn(20, dtype=weight_type, seed=seed) for seed in (2, 3))
    y = rowjit.run("layer_norm", ["y"], x=x, weight=weight, bias=bias)["y"]
    assert y.dtype == data_type
    assert_close(y, layer_norm(x) * weight + bias)


def test_every_float16_weight_is_widened_exactly(rowjit):
    weight = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    y = rowjit.run("rms_norm", ["y"], "eps=0", x=np.ones(1 << 16), weight=weight)["y"]
    np.testing.assert_array_equal(y, weight)


def test_float64_statistics_beside_float32_data(rowjit):
    inputs, expected = example("layer_norm_backward", 6, 30)
    inputs |= {name: inputs[name].astype(np.float64) for name in ("mean", "rstd")}
    dx = rowjit.run("layer_norm_backward", ["dx"], **inputs)["dx"]
    assert dx.dtype == np.float32
    assert_close(dx, expected["dx"])


@pytest.mark.parametrize(("source", "sink"), [("-", "-"), ("/dev/stdin", "/dev/stdout")])
def test_pipes_in_and_out(rowjit, source, sink):
    x = randn(1000, 777)  # Several times the first read.
    data = io.BytesIO()
    np.save(data, x)
    result = rowjit("run", "softmax", f"x={source}", f"y={sink}", feed=data.getvalue())
    assert_close(np.load(io.BytesIO(result.stdout)), softmax(x))


def test_process_substitution(rowjit, x):
    script = '"$0" run softmax x=<(cat x.npy) y=y.npy'
    subprocess.run(["bash", "-c", script, rowjit.path], check=True)
    assert_close(np.load("y.npy"), softmax(x))


@pytest.mark.parametrize("name", ["my data.npy", "lr=0.1,é.npy", "[1].npy", "-x", "n" * 255])
def test_unusual_file_names(rowjit, x, name):
    os.rename("x.npy", name)
    rowjit("run", "softmax", f"x={name}", f"y={name}")
    assert_close(np.load(name), softmax(x))
