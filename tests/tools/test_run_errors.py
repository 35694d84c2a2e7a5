"""Bad input to `rowjit run`: one line that names the argument and the cause, and no change."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from formulas import randn


def refusal(rowjit):
    message = rowjit.fails("run", "softmax", "x=x.npy", "y=y.npy")
    assert "x=x.npy: " in message
    return message


def write_header(text):
    Path("x.npy").write_bytes(b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text)


@pytest.mark.parametrize("kept", [1, 5, 6, 7, 9, 10, 60, 127, 128, 129, -1])
def test_truncated(rowjit, x, kept):
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:kept])
    assert "truncated" in refusal(rowjit)


def test_truncated_pipe(rowjit, x):
    message = rowjit.fails("run", "softmax", "x=-", "y=y.npy", feed=Path("x.npy").read_bytes()[:-4])
    assert "x=-: truncated: expected 740 bytes of data for float32 (5, 37), got 736" in message


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data + b"\n", "trailing data"),
        (lambda data: data + data, "a second array"),
        (lambda data: b"1,2,3\n4,5,6\n", "expected a .npy file"),
        (gzip.compress, "gunzip"),
        (lambda data: data[:6] + b"\x04" + data[7:], "got 4.0"),
        (lambda data: data[:6] + b"\x02\x00\xff\xff\xff\xff" + data[12:], "damaged header"),
    ],
)
def test_not_one_npy_file(rowjit, x, damage, cause):
    Path("x.npy").write_bytes(damage(Path("x.npy").read_bytes()))
    assert cause in refusal(rowjit)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(rowjit, x, save):
    with open("x.npy", "wb") as file:
        save(file, x=x)
    assert ".npz" in refusal(rowjit)


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize(
    ("dtype", "cause"),
    [
        (np.int64, "integers ('<i8'); save array.astype(np.float32)"),
        (np.uint8, "integers"),
        (bool, "booleans"),
        (np.complex64, "complex"),
        (object, "objects"),
        ("U3", "strings"),
        ("V2", "bfloat16"),
        (np.longdouble, "'<f16'"),
        ("M8[s]", "'<M8[s]'"),
        ([("a", "f4"), ("b", "f4")], "structured"),
        ([("重", "f4")], "structured"),
    ],
)
def test_not_floats(rowjit, dtype, cause):
    np.save("x.npy", np.zeros((2, 3), dtype))
    message = refusal(rowjit)
    assert "expected float16, float32 or float64" in message
    assert cause in message


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (f"({2**40}, {2**40})", "overflows"),
        (f"({2**61},)", "overflows"),
        (f"({2**64},)", "overflows"),
        (f"(0, {2**40}, {2**40})", "overflows"),
        (f"({2**50},)", "truncated"),
        ("(-1, 4)", "damaged header"),
        ("(2.5,)", "damaged header"),
        ("(2 3)", "damaged header"),
        (str((1,) * 9), "at most 8 axes, got 9"),
    ],
)
def test_impossible_shape(rowjit, shape, cause):
    write_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode())
    assert cause in refusal(rowjit)


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"{'descr': '<f4",
        b"{'descr': '<f4', 'shape': (0,)}",
        b"{'descr': '\xff\n', 'fortran_order': False, 'shape': (0,)}",
        b"{'descr': '<f4', 'fortran_order': 0, 'shape': (0,)}",
        b"{'descr': '<f4', 'descr': '<f8', 'fortran_order': False, 'shape': (0,)}",
        b"{'descr': '<f4', 'fortran_order': False, 'shape': (0,)} junk",
    ],
)
def test_damaged_header(rowjit, header):
    write_header(header)
    assert "damaged header" in refusal(rowjit)


def test_missing_file_and_folder(rowjit):
    assert "No such file" in refusal(rowjit)
    os.mkdir("x.npy")
    assert "Is a directory" in refusal(rowjit)


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("layernorm x=x.npy y=y.npy", ["unknown op 'layernorm'", "layer_norm, "]),
        ("layer_norm x=x.npy gamma=x.npy y=y.npy", ["unknown argument 'gamma'", "[weight]"]),
        ("softmax x=x.npy eps=1 y=y.npy", ["unknown argument 'eps'"]),
        ("softmax x=x.npy x=x.npy y=y.npy", ["'x' is given twice"]),
        ("softmax x=x.npy axis=0 axis=1 y=y.npy", ["'axis' is given twice"]),
        ("softmax x.npy y.npy", ["expected NAME=FILE.npy", "'x.npy'"]),
        ("softmax x= x.npy y=y.npy", ["expected NAME=FILE.npy", "'x='"]),
        ("softmax y=y.npy", ["missing x="]),
        ("layer_norm x=x.npy", ["layer_norm", "y mean rstd"]),
        ("layer_norm x=x.npy eps=1,5 y=y.npy", ["eps=1,5", "expected a number"]),
        ("layer_norm x=x.npy eps=small y=y.npy", ["eps=small", "expected a number"]),
        ("layer_norm x=x.npy eps=1e999 y=y.npy", ["eps=1e999", "range"]),
        ("layer_norm x=x.npy eps=-1 y=y.npy", ["eps", "-1"]),
        ("layer_norm x=x.npy eps=nan y=y.npy", ["eps", "nan"]),
        ("softmax x=x.npy axis=2 y=y.npy", ["axis", "2"]),
        ("softmax x=x.npy axis=0.5 y=y.npy", ["axis", "0.5"]),
        ("softmax x=x.npy axis=4294967296 y=y.npy", ["axis", "4294967296"]),
    ],
)
def test_bad_arguments(rowjit, x, words, parts):
    message = rowjit.fails("run", *words.split())
    for part in parts:
        assert part in message


@pytest.mark.parametrize(
    ("weight", "parts"),
    [(randn(36), ["weight", "37", "36"]), (np.full(37, 1e300), ["weight=w.npy", "float64"])],
)
def test_bad_weight(rowjit, x, weight, parts):
    np.save("w.npy", weight)
    message = rowjit.fails("run", "layer_norm", "x=x.npy", "weight=w.npy", "y=y.npy")
    for part in parts:
        assert part in message


def test_array_without_axes(rowjit):
    np.save("x.npy", np.float32(3))
    assert "x: expected at least one axis" in rowjit.fails("run", "softmax", "x=x.npy", "y=y.npy")


def test_output_too_large_for_memory(rowjit):
    np.save("x.npy", np.zeros((2**50, 0), np.float32))
    assert "mean=m.npy: too large" in rowjit.fails("run", "layer_norm", "x=x.npy", "mean=m.npy")
