"""Finds the built-in RMS norm in a trace, however it is spelled.

The built-in op saves `rstd` for its backward, is right where squares overflow, and is in every
store that was warmed for such a norm. Each node is reduced to a product of powers, so that
`w * x / sqrt(v)` and `(x * v ** -0.5) * w` come out the same.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowjit._core import is_simple
from rowjit.torch._fuse._axes import Dim, flat, size_of
from rowjit.torch._fuse._graph import Node, View
from rowjit.torch._fuse._kernels import OwnCode, required, route_of
from rowjit.torch._fuse._sizes import now
from rowjit.torch._layout import as_rms_product
from rowjit.torch._norms import why_not_eps
from rowjit.torch._rms_norm import rms_kernel, run_rms_norm
from rowjit.torch._routes import HALVES, Route, weight_dtypes

Factor = tuple[str, float]
"""The data; the weight or the mean square, plus a number; or the rounded norm, with its eps."""
_DATA: Factor = ("data", 0.0)
_POWERS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1, "clone": 1}


class _NoMatch(Exception):
    pass


class _Product(NamedTuple):
    scale: float
    powers: dict[Factor, float]

    def times(self, other: "_Product") -> "_Product":
        every = self.powers.keys() | other.powers.keys()
        sums = {one: self.powers.get(one, 0) + other.powers.get(one, 0) for one in every}
        return _Product(self.scale * other.scale, {one: p for one, p in sums.items() if p})

    def to_the(self, power: float) -> "_Product":
        is_positive = self.scale > 0 and all(name == "square" for name, _ in self.powers)
        if not is_positive and power not in (1, 2):
            raise _NoMatch
        return _Product(self.scale**power, {one: p * power for one, p in self.powers.items()})

    def plus(self, other: "_Product") -> "_Product":
        number, term = (other, self) if self.powers else (self, other)
        if not number.powers and not number.scale:
            return term
        if number.powers or list(term.powers.values()) != [1] or not term.scale:
            raise _NoMatch
        ((name, offset),) = term.powers
        if name not in ("square", "weight"):
            raise _NoMatch
        return _Product(term.scale, {(name, offset + number.scale / term.scale): 1})

    def norm(self) -> tuple[float, bool, float | None] | None:
        """If it is one: its eps, whether it is rounded, and the offset of any weight."""
        offsets = {name: offset for name, offset in self.powers}
        powers = {name: power for (name, _), power in self.powers.items()}
        if len(powers) < len(self.powers) or not math.isclose(self.scale, 1, rel_tol=1e-9):
            return None
        if powers.pop("weight", 1) != 1:
            return None
        if powers == {"data": 1, "square": -0.5}:
            return offsets["square"], False, offsets.get("weight")
        if powers == {"rounded": 1}:
            return offsets["rounded"], True, offsets.get("weight")
        return None


class RmsKernel(NamedTuple):
    """It takes the function's own tensors, with no views."""

    eps: float
    offset: float
    rounds: bool
    dtype: torch.dtype | None
    """That of the result, unless it is the data's."""
    is_dense: bool

    def __call__(
        self, inputs: list[Tensor], options: list[float], own_code: OwnCode | None
    ) -> Sequence[Tensor]:
        x, weight = inputs[0], inputs[1] if len(inputs) > 1 else None
        if own_code is None and self.dtype is None and is_simple(x, weight):
            return (rms_kernel(x, weight, -1, self.eps, self.offset, self.rounds, None, False)[0],)
        route = route_of("rms_norm", own_code, x, weight)
        return (required("rms_norm", run_form(route, x, weight, self)),)


def run_form(route: Route, x: Tensor, weight: Tensor | None, form: Sequence[Any]) -> Tensor | None:
    """`form` has the fields of an RmsKernel."""
    eps, offset, rounds, dtype, is_dense = form
    if (y := run_rms_norm(route, x, weight, -1, eps, offset, rounds, dtype)) is None:
        return None
    return y.contiguous() if is_dense else as_rms_product(x, y, weight)


def _sum_of_squares(operand: _Product, count: float) -> _Product:
    if operand.powers != {_DATA: 2}:
        raise _NoMatch
    return _Product(operand.scale * count, {("square", 0.0): 1})


def _product_of(node: Node, operands: list[_Product], length: int) -> _Product:
    """Before any rounding."""
    a, *others = operands
    if node.is_cast or node.op in _POWERS:
        return a.to_the(_POWERS.get(node.op, 1))
    if node.op in ("mean", "sum"):
        return _sum_of_squares(a, 1 if node.op == "mean" else length)
    if node.op == "length":
        return _sum_of_squares(a.to_the(2), length).to_the(0.5)
    if len(others) != 1:
        raise _NoMatch
    b = others[0]
    if node.op == "raw_moments":
        return a.times(_sum_of_squares(a.to_the(2), 1).plus(b).to_the(-0.5))
    if node.op == "pow" and not b.powers:
        return a.to_the(b.scale)
    if node.op in ("div", "rdiv"):
        return a.times(b.to_the(-1)) if node.op == "div" else b.times(a.to_the(-1))
    if node.op in ("mul", "weight", "add"):
        return a.plus(b) if node.op == "add" else a.times(b)
    raise _NoMatch


def _rounded(node: Node, value: _Product, used: Sequence[Node], result: Node) -> _Product:
    """For a node of 16 bits."""
    norm = value.norm()
    if norm and norm[2] is None and node.dtype == used[0].dtype:
        return _Product(1.0, {("rounded", norm[0]): 1})
    inputs = zip((_DATA, ("weight", 0.0)), used, strict=False)
    is_exact = any(value == (1, {name: 1}) and one.dtype == node.dtype for name, one in inputs)
    if node.is_cast and not is_exact and not (norm and node.dtype == result.dtype):
        raise _NoMatch
    return value


def _is_wider(node: Node, data: Node) -> bool:
    return node.dtype.is_floating_point and node.dtype.itemsize > data.dtype.itemsize


def find_rms_norm(
    view: View, nodes: Sequence[Node], used: Sequence[Node], row: Dim
) -> RmsKernel | None:
    """`nodes` lead to the result `view`. `used` are the inputs among them, from the data."""
    data, weight, result = used[0], used[-1], view.node
    dtypes = weight_dtypes(data.dtype)
    # A parameter of size 1 has no axis.
    columns = [row] if weight is data or now(size_of(row)) != 1 else [[]]
    if (
        flat(data.dims[-1]) != row
        or not view.has_dims_of(data)
        or (view.order is not None and flat(view.order) != flat(*data.dims))
        or len(used) > 2
        or (weight is not data and list(map(flat, weight.dims)) not in ([row], columns))
        or not data.dtype.is_floating_point
        or any(node.dtype not in dtypes for node in used)
        or any(node.dtype not in dtypes and not _is_wider(node, data) for node in nodes)
        or result.dtype not in (data.dtype, weight.dtype)
    ):
        return None
    values = {weight: _Product(1.0, {("weight", 0.0): 1}), data: _Product(1.0, {_DATA: 1})}
    sizes: list[Any] = []

    def operand(one: Any) -> _Product:
        if isinstance(one, View):
            return values[one.node]
        if not isinstance(now(one), int | float):
            raise _NoMatch
        sizes.append(one)
        return _Product(float(now(one)), {})

    try:
        for node in nodes:
            if node.formula is None:
                continue
            if node.named or not node.operands:
                return None
            value = _product_of(node, list(map(operand, node.operands)), now(size_of(row)))
            values[node] = _rounded(node, value, used, result) if node.dtype in HALVES else value
    except (_NoMatch, OverflowError):
        return None
    if (norm := values[result].norm()) is None or why_not_eps(norm[0]):
        return None
    eps, rounds, offset = norm
    if (offset is None) != (weight is data):
        return None
    if columns != [row] or any(node.op in ("sum", "length") for node in nodes):
        sizes.append(size_of(row))
    for size in sizes:
        float(size)  # So that the trace serves only calls in which it is the same.
    dtype = None if result.dtype == data.dtype else result.dtype
    rounds = rounds and offset is not None
    return RmsKernel(eps, offset or 0.0, rounds, dtype, view.order is not None)
