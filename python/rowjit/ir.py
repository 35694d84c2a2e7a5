"""What a formula under `@rowjit.op` is written with. docs/own_ops.md has the rules."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Annotated, NamedTuple, NoReturn, TypeAlias

from . import _core
from ._error import Error

__all__ = [
    "Column", "ColumnMask", "Element", "ExpSum", "Index", "Mask", "Moments", "Row", "RowMask",
    "Scalar", "TopK", "Value", "abs", "argmax", "cast", "column_index", "erf", "exp", "exp_sum",
    "expm1", "floor", "fma", "kth_largest", "log", "log1p", "max", "maximum", "mean", "min",
    "minimum", "moments", "pick", "raw_moments", "round", "row_count", "row_length", "select",
    "sigmoid", "sqrt", "sum", "sum_across_rows", "tanh", "top_k",
]  # fmt: skip


class Value:
    """A float or a mask of a formula. Values and numbers broadcast against each other."""

    __slots__ = ("_builder", "_node")
    __array_ufunc__ = None  # NumPy's numbers then leave the arithmetic to this class.

    def __init__(self, builder: _core.Builder, node: _core.Value) -> None:
        self._builder = builder
        self._node = node

    def __bool__(self) -> NoReturn:
        raise Error(
            "a formula's value is not known while it is traced: use ir.select for `if`, "
            "ir.maximum for `max`, and &, | and ~ for `and`, `or` and `not`",
            "invalid_program",
        )

    def __pow__(self, power: _Operand) -> Value:
        return _one("**", self, power)

    def __rpow__(self, base: float) -> Value:
        return _one("**", base, self)

    def __neg__(self) -> Value:
        return _one("neg", self)

    def __abs__(self) -> Value:
        return _one("abs", self)

    def __invert__(self) -> Value:
        return _one("not", self)

    def __add__(self, other: _Operand) -> Value:
        return _one("+", self, other)

    def __radd__(self, other: float) -> Value:
        return _one("+", other, self)

    def __sub__(self, other: _Operand) -> Value:
        return _one("-", self, other)

    def __rsub__(self, other: float) -> Value:
        return _one("-", other, self)

    def __mul__(self, other: _Operand) -> Value:
        return _one("*", self, other)

    def __rmul__(self, other: float) -> Value:
        return _one("*", other, self)

    def __truediv__(self, other: _Operand) -> Value:
        return _one("/", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return _one("/", other, self)

    def __lt__(self, other: _Operand) -> Value:
        return _one("<", self, other)

    def __le__(self, other: _Operand) -> Value:
        return _one("<=", self, other)

    def __gt__(self, other: _Operand) -> Value:
        return _one("<", other, self)

    def __ge__(self, other: _Operand) -> Value:
        return _one("<=", other, self)

    def __eq__(self, other: _Operand) -> Value:  # type: ignore[override]
        return _one("==", self, other)

    def __ne__(self, other: _Operand) -> Value:  # type: ignore[override]
        return ~(self == other)

    def __and__(self, other: Value) -> Value:
        return _one("&", self, other)

    def __or__(self, other: Value) -> Value:
        return _one("|", self, other)


_Operand: TypeAlias = Value | float


@dataclass(frozen=True)
class _Input:
    per: _core.Per
    boolean: bool = False
    index: bool = False


# What an input has one value for. One with no annotation is an Element.
Element: TypeAlias = Annotated[Value, _Input(_core.Per.element)]
Row: TypeAlias = Annotated[Value, _Input(_core.Per.row)]
Column: TypeAlias = Annotated[Value, _Input(_core.Per.column)]
Scalar: TypeAlias = Annotated[Value, _Input(_core.Per.call)]
Mask: TypeAlias = Annotated[Value, _Input(_core.Per.element, boolean=True)]
RowMask: TypeAlias = Annotated[Value, _Input(_core.Per.row, boolean=True)]
ColumnMask: TypeAlias = Annotated[Value, _Input(_core.Per.column, boolean=True)]
Index: TypeAlias = Annotated[Value, _Input(_core.Per.row, index=True)]
"""A position for each row, in an array of integers."""


class Moments(NamedTuple):
    normalized: Value
    """(x - mean) * rstd, with no overflow or cancellation on the way."""
    mean: Value
    rstd: Value


class ExpSum(NamedTuple):
    top: Value
    """The maximum, or 0 where that is -inf."""
    total: Value
    """sum(exp(x - top))"""


class TopK(NamedTuple):
    values: Value
    """The largest first."""
    indices: Value
    """Their positions."""


def _node_of(operand: object, user: str) -> _core.Value:
    if isinstance(operand, Value):
        return operand._node
    if isinstance(operand, Real):
        return _core.Value(float(operand))
    raise Error(
        f"{user}: expected a value of the formula or a number, got {type(operand).__name__}; "
        "an array must be one of its inputs",
        "invalid_program",
    )


def _apply(name: str, *operands: _Operand) -> list[Value]:
    nodes = [_node_of(operand, name) for operand in operands]
    for operand in operands:
        if isinstance(operand, Value):
            return [Value(operand._builder, node) for node in _core.apply(name, nodes)]
    raise Error(f"{name}: expected a value of the formula, got only numbers", "invalid_program")


def _one(name: str, *operands: _Operand) -> Value:
    return _apply(name, *operands)[0]


def abs(x: _Operand) -> Value:
    return _one("abs", x)


def sqrt(x: _Operand) -> Value:
    return _one("sqrt", x)


def exp(x: _Operand) -> Value:
    return _one("exp", x)


def log(x: _Operand) -> Value:
    return _one("log", x)


def tanh(x: _Operand) -> Value:
    return _one("tanh", x)


def sigmoid(x: _Operand) -> Value:
    return _one("sigmoid", x)


def erf(x: _Operand) -> Value:
    return _one("erf", x)


def log1p(x: _Operand) -> Value:
    return _one("log1p", x)


def expm1(x: _Operand) -> Value:
    return _one("expm1", x)


def floor(x: _Operand) -> Value:
    return _one("floor", x)


def round(x: _Operand) -> Value:
    """A half goes to the even number."""
    return _one("round", x)


def cast(x: Value, dtype: str) -> Value:
    """To "f32", "f16", "bf16", "i8", "i32" or "i64". An output that is a cast has that dtype.

    To an integer it rounds as `round` does and saturates, and NaN is 0.
    """
    node = _core.cast(_node_of(x, "cast"), str(dtype))
    return Value(x._builder, node)


def maximum(a: _Operand, b: _Operand) -> Value:
    """NaN if either is."""
    return _one("maximum", a, b)


def minimum(a: _Operand, b: _Operand) -> Value:
    """NaN if either is."""
    return _one("minimum", a, b)


def fma(a: _Operand, b: _Operand, c: _Operand) -> Value:
    """a * b + c, rounded once."""
    return _one("fma", a, b, c)


def select(mask: Value, a: _Operand, b: _Operand) -> Value:
    """`a` where the mask holds, and `b` elsewhere."""
    return _one("select", mask, a, b)


def sum(x: Value) -> Value:
    """Along each row."""
    return _one("sum", x)


def mean(x: Value) -> Value:
    """Along each row."""
    return _one("mean", x)


def max(x: Value) -> Value:
    """Along each row. NaN if any element is."""
    return _one("max", x)


def min(x: Value) -> Value:
    """Along each row. NaN if any element is."""
    return _one("min", x)


def argmax(x: Value) -> Value:
    """The position of the first largest element of each row, or of its first NaN."""
    return _one("argmax", x)


def kth_largest(x: Value, k: _Operand) -> Value:
    """The last of `top_k`. k is from 1 to the row's length, and each row may have its own."""
    return _one("kth_largest", x, k)


def top_k(x: Value, k: _Operand) -> TopK:
    """Of each row. k is an option or a number. Reductions of the results run along those k."""
    return TopK(*_apply("top_k", x, k))


def column_index(x: Value) -> Value:
    """The position of each element of `x` in its row."""
    return _one("column_index", x)


def pick(x: Value, position: _Operand) -> Value:
    """The element of each row at that position. One outside the row is an error of the call."""
    return _one("pick", x, position)


def sum_across_rows(x: Value) -> Value:
    """One sum for each column, or of a value for each row one in all."""
    return _one("sum_across_rows", x)


def moments(x: Value, eps: _Operand) -> Moments:
    """Of each row, with rstd = 1 / sqrt(variance + eps)."""
    return Moments(*_apply("moments", x, eps))


def raw_moments(x: Value, eps: _Operand) -> Moments:
    """The same about zero, so that rstd = 1 / sqrt(mean(x^2) + eps)."""
    return Moments(*_apply("raw_moments", x, eps))


def exp_sum(x: Value) -> ExpSum:
    """Of each row, without overflow."""
    return ExpSum(*_apply("exp_sum", x))


def row_length(x: Value) -> Value:
    """That of the call. `x` is any value of the formula."""
    return Value(x._builder, x._builder.row_length())


def row_count(x: Value) -> Value:
    """That of the call. `x` is any value of the formula."""
    return Value(x._builder, x._builder.row_count())
