"""PyTorch's reductions, softmaxes and norms as formulas, by name.

Each takes the dtype of its result, and then the parameters of its namesake.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from rowjit import ir
from rowjit.torch._fuse._axes import Dim, flat, size_of
from rowjit.torch._fuse._forms import Probability, Shifted, row_sum
from rowjit.torch._fuse._graph import Node, View, pointwise
from rowjit.torch._fuse._sizes import Refusal
from rowjit.torch._fuse._views import place_of, reshape

Formula = Callable[..., Any]


def _places(x: View, dim: Any) -> list[int]:
    dims = dim if isinstance(dim, tuple | list) else [] if dim is None else [dim]
    return [place_of(one, len(x.dims)) for one in dims] or list(range(len(x.dims)))


def _along(formula: Formula, to: torch.dtype, x: View, dim: Any, *others: Any) -> View:
    """With a result for each element."""
    row = flat(*[x.dims[place] for place in _places(x, dim)])
    return replace(x, node=Node(formula, (x, *others), to, x.dims, row))


def _reduce(formula: Formula, to: torch.dtype, x: View, dim: Any, keepdim: bool) -> View:
    places = _places(x, dim)
    dims: list[Dim] = [
        [] if place in places else own
        for place, own in enumerate(x.dims)
        if keepdim or place not in places
    ]
    return View(_along(formula, to, x, dim).node, dims).dense()


def _reduction(formula: Formula) -> Formula:
    def op(to: torch.dtype, x: View, dim: Any = None, keepdim: bool = False) -> View:
        return _reduce(formula, to, x, dim, keepdim)

    return op


def _first(sign: int) -> Formula:
    """`max` or `min`, whose gradient along a dim all goes to the first of equal elements."""

    def position(v: ir.Value) -> ir.Value:
        return ir.argmax(v if sign > 0 else -v)

    def op(to: torch.dtype, x: View, dim: Any = None, keepdim: bool = False) -> Any:
        if dim is None:
            return _reduce(ir.max if sign > 0 else ir.min, to, x, dim, keepdim)
        values = _reduce(lambda v: ir.pick(v, position(v)), to, x, dim, keepdim)
        indices = _reduce(position, torch.int64, x, dim, keepdim)
        values.node.jumps = indices.node.jumps = True
        return values, indices

    return op


def _root(squares: ir.Value) -> ir.Value:
    """With a slope of 0 at 0, as a norm has."""
    return ir.select(squares == 0, 0, ir.sqrt(squares))


def _variance(then: Formula) -> Formula:
    def op(
        to: torch.dtype,
        x: View,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> View:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        less = float(unbiased if correction is None else correction)

        def formula(v: ir.Value) -> Any:
            count = ir.maximum(ir.row_length(v) - less, 0)
            return then(ir.sum((v - ir.mean(v)) ** 2) / count)

        return _reduce(formula, to, x, dim, keepdim)

    return op


def _with_mean(spread: Formula) -> Formula:
    def op(to: torch.dtype, x: View, *args: Any, **named: Any) -> tuple[View, View]:
        first = spread(to, x, *args, **named)
        return first, replace(first, node=replace(first.node, formula=ir.mean))

    return op


def _length(p: Any) -> Formula:
    if p in (2, "fro", None):
        return lambda v: _root(ir.sum(v * v))
    if p == 1:
        return lambda v: ir.sum(abs(v))
    raise Refusal(f"expected a norm of order 1 or 2, got {p}")


def _norm(to: torch.dtype, x: View, p: Any = 2, dim: Any = None, keepdim: bool = False) -> View:
    return _part("" if p == 1 else "length", _reduce(_length(p), to, x, dim, keepdim))


def _vector_norm(
    to: torch.dtype, x: View, ord: Any = None, dim: Any = None, keepdim: bool = False
) -> View:
    if ord is not None and len(_places(x, dim)) > 1:
        raise Refusal("with an order, expected one dim")
    return _norm(to, x, ord, dim, keepdim)


def _normalize(to: torch.dtype, x: View, p: Any = 2, dim: Any = 1, eps: float = 1e-12) -> View:
    return _along(lambda v, least: v / ir.maximum(_length(p)(v), least), to, x, dim, eps)


def _softmax(v: ir.Value) -> ir.Value:
    top, total = ir.exp_sum(v)
    return Probability(ir.exp(v - top), total)


def _log_softmax(v: ir.Value) -> ir.Value:
    top, total = ir.exp_sum(v)
    return Shifted(v - top, -ir.log(total), total)


def _logsumexp(v: ir.Value) -> ir.Value:
    top, total = ir.exp_sum(v)
    return ir.select(top == float("inf"), top, top + ir.log(total))


def _softmax_op(formula: Formula) -> Formula:
    def op(to: torch.dtype, x: View, dim: int | None = None, _stacklevel: int = 0) -> View:
        if dim is None:
            raise Refusal("expected a dim")
        return _along(formula, to, x, dim).dense()

    return op


def _part(op: str, view: View) -> View:
    view.node.op = op
    return view


def _affine(to: torch.dtype, y: View, weight: View | None, bias: View | None) -> View:
    """It stays as wide as `y` until the end."""
    for name, op, other in (("weight", operator.mul, weight), ("bias", operator.add, bias)):
        if other is not None:
            y = _part(name, pointwise(op, y.node.dtype, y, other))
    return _part("clone", pointwise(lambda v: v, to, y))


def _normalized(moments: Formula, to: torch.dtype, x: View, shape: Sequence[Any], eps: Any) -> View:
    if [size_of(dim) for dim in x.dims[-len(shape) :]] != list(shape):
        raise Refusal("expected a tensor whose shape ends with normalized_shape")
    wide, dims = torch.promote_types(to, torch.float32), list(range(-len(shape), 0))
    return _part(
        moments.__name__, _along(lambda v, e: moments(v, e).normalized, wide, x, dims, eps)
    )


def _layer_norm(
    to: torch.dtype,
    x: View,
    normalized_shape: Sequence[Any],
    weight: View | None = None,
    bias: View | None = None,
    eps: float = 1e-5,
) -> View:
    return _affine(to, _normalized(ir.moments, to, x, normalized_shape, eps), weight, bias).dense()


def _rms_norm(
    to: torch.dtype,
    x: View,
    normalized_shape: Sequence[Any],
    weight: View | None = None,
    eps: float | None = None,
) -> View:
    eps = torch.finfo(torch.promote_types(to, torch.float32)).eps if eps is None else eps
    y = _normalized(ir.raw_moments, to, x, normalized_shape, eps)
    return _affine(to, y, weight, None).dense()


def _group_norm(
    to: torch.dtype,
    x: View,
    num_groups: int,
    weight: View | None = None,
    bias: View | None = None,
    eps: float = 1e-5,
) -> View:
    groups = reshape(replace(x, dims=[x.dims[1]]), num_groups, -1).dims
    grouped = replace(x, dims=[x.dims[0], groups[0], flat(groups[1], *x.dims[2:])])
    y = replace(_normalized(ir.moments, to, grouped, [size_of(grouped.dims[2])], eps), dims=x.dims)
    y.node.op = "group_moments"
    ones: list[Dim] = [[] for _ in x.dims[2:]]
    weight, bias = (one and replace(one, dims=[*one.dims, *ones]) for one in (weight, bias))
    return _affine(to, y, weight, bias)


ROWS: dict[str, Formula] = {
    "sum": _reduction(row_sum),
    "mean": _reduction(ir.mean),
    "amax": _reduction(ir.max),
    "amin": _reduction(ir.min),
    "logsumexp": _reduction(_logsumexp),
    "max": _first(1),
    "min": _first(-1),
    "var": _variance(lambda v: v),
    "std": _variance(_root),
    "var_mean": _with_mean(_variance(lambda v: v)),
    "std_mean": _with_mean(_variance(_root)),
    "norm": _norm,
    "vector_norm": _vector_norm,
    "normalize": _normalize,
    "softmax": _softmax_op(_softmax),
    "log_softmax": _softmax_op(_log_softmax),
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
}
