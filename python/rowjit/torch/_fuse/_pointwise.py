"""PyTorch's element-wise ops as formulas, by name, with PyTorch's slope at each kink."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from rowjit import ir
from rowjit.torch._fuse._forms import Whole, exp, mul
from rowjit.torch._fuse._sizes import Refusal

Formula = Callable[..., Any]


def number(x: Any) -> Any:
    """Of a mask."""
    return ir.select(x, 1, 0)


def trunc(x: ir.Value) -> ir.Value:
    if isinstance(x, Whole):
        return x
    return ir.select(x < 0, -ir.floor(-x), ir.floor(x))


def _div(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None:
        raise Refusal("it has no formula with a rounding_mode")
    return a / b


@functools.cache
def _slope_at_bound(side: str, is_tensor: bool) -> float:
    """That of `clamp`, which depends on the version of PyTorch."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        bound: dict[str, Any] = {side: x.detach() if is_tensor else 0.0}
        return float(torch.autograd.grad(torch.clamp(x, **bound), x)[0])


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    if isinstance(x, Whole) and all(isinstance(one, int) and abs(one) <= 256 for one in (min, max)):
        clamped = _clamp(ir.Value(x._builder, x._node), min, max)
        return Whole(clamped, ir.minimum(ir.maximum(x.unrounded, min), max))
    for side, bound, both in (("min", min, ir.maximum), ("max", max, ir.minimum)):
        if bound is None:
            continue
        is_tensor = isinstance(bound, ir.Value)
        slope, (low, high) = _slope_at_bound(side, is_tensor), (x, bound)
        if side == "max":
            low, high = high, low
        if slope == 0.5:
            x = both(x, bound)
        else:
            beyond = low < high if slope else low <= high
            x = ir.select(beyond | (bound != bound) if is_tensor else beyond, bound, x)
    return x


def _hardtanh(x: ir.Value, min_val: float = -1.0, max_val: float = 1.0) -> ir.Value:
    return ir.select(x <= min_val, min_val, ir.select(x >= max_val, max_val, x))


def _gelu(x: ir.Value, approximate: str = "none") -> ir.Value:
    if approximate == "tanh":
        return x * (0.5 + 0.5 * ir.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * (0.5 + 0.5 * ir.erf(x * math.sqrt(0.5)))


def _softplus(x: ir.Value, beta: float = 1.0, threshold: float = 20.0) -> ir.Value:
    return ir.select(x * beta > threshold, x, ir.log1p(ir.exp(x * beta)) / beta)


def _kl_div(
    x: ir.Value, target: ir.Value, *, reduction: str, log_target: bool, **old: Any
) -> ir.Value:
    if reduction != "none" or any(value is not None for value in old.values()):
        raise Refusal('expected reduction="none"')
    if log_target:
        return exp(target) * (target - x)
    return ir.select(target == 0, 0, target * ir.log(target)) - target * x


def _scaled(x: Any, alpha: Any) -> Any:
    return x if isinstance(alpha, int) and alpha == 1 else x * alpha


SMOOTH: dict[str, Formula] = {
    "add": lambda a, other, *, alpha=1: a + _scaled(other, alpha),
    "sub": lambda a, other, *, alpha=1: a - _scaled(other, alpha),
    "rsub": lambda a, other: other - a,
    "mul": mul,
    "exp": exp,
    "div": _div,
    "rdiv": lambda a, other: other / a,
    "pow": lambda a, exponent: a**exponent,
    "rpow": lambda a, base: base**a,
    "addcmul": lambda x, a, b, *, value=1: x + _scaled(a, value) * b,
    "neg": operator.neg,
    "clone": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / ir.sqrt(x),
    **{
        name: getattr(ir, name)
        for name in ("abs", "sqrt", "expm1", "log", "log1p", "tanh", "sigmoid", "erf")
    },
    "maximum": ir.maximum,
    "minimum": ir.minimum,
    "clamp": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "where": ir.select,
    "masked_fill": lambda x, mask, value: ir.select(mask, value, x),
    "relu": lambda x: ir.select(x <= 0, 0, x),
    "relu6": lambda x: _hardtanh(x, 0, 6),
    "hardtanh": _hardtanh,
    "leaky_relu": lambda x, negative_slope=0.01: ir.select(x > 0, x, x * negative_slope),
    "elu": lambda x, alpha=1.0: ir.select(x <= 0, alpha * ir.expm1(x), x),
    "hardsigmoid": lambda x: _hardtanh(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _hardtanh(x + 3, 0, 6) / 6,
    "silu": lambda x: x * ir.sigmoid(x),
    "gelu": _gelu,
    "softplus": _softplus,
    "mish": lambda x: x * ir.tanh(_softplus(x)),
    "kl_div": _kl_div,
}
JUMPING: dict[str, Formula] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "floor": ir.floor,
    "ceil": lambda x: -ir.floor(-x),
    "round": lambda x: Whole(ir.round(x), x),
    "trunc": trunc,
    "sign": lambda x: number(x > 0) - number(x < 0),
    "isnan": lambda x: x != x,
}
LOGICAL: dict[str, Formula] = {
    "and": operator.and_,
    "or": operator.or_,
    "invert": operator.invert,
}
SYNONYMS = {
    "radd": "add", "rmul": "mul", "truediv": "div", "rtruediv": "rdiv", "true_divide": "div",
    "iadd": "add_", "isub": "sub_", "imul": "mul_", "idiv": "div_", "itruediv": "div_",
    "ipow": "pow_", "clip": "clamp", "logical_and": "and", "logical_or": "or",
    "logical_not": "invert", "linalg_vector_norm": "vector_norm", "linalg_norm": "vector_norm",
}  # fmt: skip
# The places of the operands that are masks. Any other mask counts as 0 or 1.
MASKS = {"where": (0,), "masked_fill": (1,), "and": (0, 1), "or": (0, 1), "invert": (0,)}


def cast(source: torch.dtype, target: torch.dtype, bounds: tuple[float, float] | None) -> Formula:
    """Without the rounding to a float's dtype, which any node may get."""
    if target == torch.bool:
        return lambda x: x != 0
    if target.is_floating_point or source == torch.bool:
        return lambda x: ir.Value(x._builder, x._node) if isinstance(x, ir.Value) else x
    if not source.is_floating_point and source.itemsize > 2:
        raise Refusal(f"a formula does not hold every {source} exactly")
    info = torch.iinfo(target)
    if info.bits > 16 or (bounds and info.min <= bounds[0] <= bounds[1] <= info.max):
        return trunc
    span = 2.0**info.bits
    return lambda x: trunc(x) - span * ir.floor((trunc(x) - info.min) / span)
