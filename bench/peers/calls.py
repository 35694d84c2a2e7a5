"""What Python's calls cost: one on a row of 8, and a stream of small ones of random shapes."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowjit
import rowjit.torch

from . import onnx_runtime
from .contest import ROWJIT, Call, Contest

_t, _tw, _ti = torch.linspace(-2, 3, 8)[None], torch.linspace(1, 2, 8), torch.tensor([1])
_x, _w, _i = _t.numpy(), _tw.numpy(), _ti.numpy()


def _numpy_softmax() -> Any:
    e = np.exp(_x - _x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _numpy_layer_norm() -> Any:
    centered = _x - _x.mean(-1, keepdims=True)
    return centered / np.sqrt((centered * centered).mean(-1, keepdims=True) + 1e-5) * _w + _w


# rowjit's call, and that of the library whose arrays it is given.
SMALL: dict[str, tuple[Call, Call]] = {
    "NumPy softmax": (lambda: rowjit.softmax(_x), _numpy_softmax),
    "NumPy layer_norm": (lambda: rowjit.layer_norm(_x, _w, _w), _numpy_layer_norm),
    "NumPy top_k": (lambda: rowjit.top_k(_x, 2).indices, lambda: _x.argsort()[:, :-3:-1]),
    "NumPy unique": (
        lambda: rowjit.unique(_i).inverse,
        lambda: np.unique(_i, return_index=True, return_inverse=True, return_counts=True)[2],
    ),
    "PyTorch softmax": (lambda: rowjit.softmax(_t), lambda: torch.softmax(_t, -1)),
    "PyTorch layer_norm": (
        lambda: rowjit.layer_norm(_t, _tw, _tw),
        lambda: F.layer_norm(_t, (8,), _tw, _tw),
    ),
    "PyTorch cross_entropy": (
        lambda: rowjit.cross_entropy(_t, _ti).loss,
        lambda: F.cross_entropy(_t, _ti),
    ),
    "PyTorch rowjit.torch.layer_norm": (
        lambda: rowjit.torch.layer_norm(_t, (8,), _tw, _tw),
        lambda: F.layer_norm(_t, (8,), _tw, _tw),
    ),
}


def _beside(expected: Any, calls: dict[str, Call], elements: int, rows: int = 0) -> Contest:
    """An error is relative to the right value, or to the typical one where that is larger."""
    right = np.asarray(expected, float)
    scale = np.maximum(np.abs(right), np.sqrt(np.mean(right**2)) or 1)

    def judge(name: str) -> dict[str, Any]:
        error = float(np.max(np.abs(np.asarray(calls[name]()) - right) / scale))
        return {"error": error if np.isfinite(error) else None, "right": error <= 1e-4}

    return Contest(elements, judge, calls, rows)


def small(name: str) -> Contest:
    """Its one element is the call."""
    ours, theirs = SMALL[name]
    return _beside(theirs(), {ROWJIT: ours, name.split()[0]: theirs}, 1, rows=1)


def stream() -> Contest:
    draw, data = random.Random(1).randint, torch.randn(128 * 128)
    shapes = [(draw(1, 128), draw(1, 128)) for _ in range(5000)]
    tensors = [data[: rows * cols].view(rows, cols) for rows, cols in shapes]
    arrays = [tensor.numpy() for tensor in tensors]
    session = onnx_runtime.session("Softmax", tensors[:1], ["out0"])

    def over(inputs: list[Any], op: Callable[[Any], Any]) -> Call:
        def call() -> Any:
            for x in inputs:
                y = op(x)
            return y

        return call

    calls = {
        ROWJIT: over(arrays, lambda x: rowjit.softmax(x)),
        "PyTorch": over(tensors, lambda x: torch.softmax(x, 1)),
        "ONNX": over(arrays, lambda x: session.run(["out0"], {"in0": x})[0]),
    }
    elements = sum(rows * cols for rows, cols in shapes)
    return _beside(tensors[-1].double().softmax(1), calls, elements)
