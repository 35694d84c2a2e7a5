"""Sizes as symbols. Whatever a trace learns of one becomes a condition for using that trace."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any


class Refusal(Exception):
    """Something that a formula cannot hold. Whoever knows the op and the line adds them."""


def text_of(number: Any) -> str:
    return number.text if isinstance(number, Size) else repr(number)


def now(number: Any) -> Any:
    """Its value in the call that is traced. Reading it sets no condition."""
    return number.value if isinstance(number, Size) else number


def _arithmetic(sign: str, function: Callable[[Any, Any], Any], swap: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, int | float | Size):
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        return Size(f"(({text_of(a)}){sign}({text_of(b)}))", function(now(a), now(b)), self.facts)

    return method


def _comparison(sign: str, function: Callable[[Any, Any], bool]) -> Any:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, int | float | Size):
            return NotImplemented
        holds = function(self.value, now(other))
        self.facts[f"{'' if holds else 'not '}{self.text}{sign}{text_of(other)}"] = None
        return holds

    return method


class Size:
    """A number that follows from the shapes `s` of a call. It is no int, which C could read."""

    def __init__(self, text: str, value: Any, facts: dict[str, None]) -> None:
        self.text, self.value, self.facts = text, value, facts

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To `isinstance` outside this package, it is the number that it stands for."""
        is_ours = sys._getframe(1).f_globals.get("__package__") == __package__
        return Size if is_ours else type(self.value)

    def fixed(self) -> Any:
        self.facts[f"{self.text}=={self.value!r}"] = None
        return self.value

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __repr__(self) -> str:
        return repr(self.fixed())

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    @classmethod
    def __torch_function__(cls, *arguments: Any, **named: Any) -> Any:
        """With this PyTorch takes it for an operand, and so the recorder gets to see it."""
        return NotImplemented

    __add__, __radd__ = _arithmetic("+", operator.add), _arithmetic("+", operator.add, True)
    __sub__, __rsub__ = _arithmetic("-", operator.sub), _arithmetic("-", operator.sub, True)
    __mul__, __rmul__ = _arithmetic("*", operator.mul), _arithmetic("*", operator.mul, True)
    __pow__, __rpow__ = _arithmetic("**", operator.pow), _arithmetic("**", operator.pow, True)
    __mod__, __rmod__ = _arithmetic("%", operator.mod), _arithmetic("%", operator.mod, True)
    __truediv__ = _arithmetic("/", operator.truediv)
    __rtruediv__ = _arithmetic("/", operator.truediv, True)
    __floordiv__ = _arithmetic("//", operator.floordiv)
    __rfloordiv__ = _arithmetic("//", operator.floordiv, True)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)


class Shape(tuple[Any, ...]):
    """In the place of a torch.Size."""

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return Shape(found) if isinstance(place, slice) else found

    def numel(self) -> Any:
        return math.prod(self)


def compiled(text: str) -> Callable[[Any], Any]:
    """An expression of sizes, as a function of the shapes."""
    function: Callable[[Any], Any] = eval(f"lambda s: ({text})", {"inf": math.inf, "nan": math.nan})
    return function
