"""Values that remember how they were made, so that a later op can take a shorter way.

Each is also a plain value of the formula. What is left unused is not compiled.
"""

from __future__ import annotations

from typing import Any

from rowjit import ir


class _Form(ir.Value):
    def __init__(self, value: ir.Value) -> None:
        super().__init__(value._builder, value._node)


class Whole(_Form):
    """A whole number. A cast to an integer, which rounds, makes the same of `unrounded`."""

    def __init__(self, value: ir.Value, unrounded: ir.Value) -> None:
        super().__init__(value)
        self.unrounded = unrounded


class Shifted(_Form):
    """`element + row`. With a `total` it is a log-softmax, and `row` is `-log(total)`."""

    def __init__(self, element: ir.Value, row: ir.Value, total: ir.Value | None = None) -> None:
        super().__init__(element + row)
        self.element, self.row, self.total = element, row, total

    def __sub__(self, other: Any) -> ir.Value:
        if isinstance(other, Shifted):
            return Shifted(self.element - other.element, self.row - other.row)
        return super().__sub__(other)


class Probability(_Form):
    """`weight / total`, where `total` is the sum of the weights."""

    def __init__(self, weight: ir.Value, total: ir.Value) -> None:
        super().__init__(weight * (1 / total))
        self.weight, self.total = weight, total

    def __mul__(self, other: Any) -> ir.Value:
        product = super().__mul__(other)
        return Weighted(product, self, other) if isinstance(other, Shifted) else product


class Weighted(_Form):
    def __init__(self, product: ir.Value, probability: Probability, term: Shifted) -> None:
        super().__init__(product)
        self.probability, self.term = probability, term


def mul(a: Any, other: Any) -> Any:
    return other * a if isinstance(other, Probability) else a * other


def exp(x: ir.Value) -> ir.Value:
    if isinstance(x, Shifted) and x.total is not None:
        return Probability(ir.exp(x.element), x.total)
    return ir.exp(x)


def row_sum(x: ir.Value) -> ir.Value:
    """An expectation need not wait for its total, and so takes no pass of its own over the row."""
    if isinstance(x, Weighted):
        return ir.sum(x.probability.weight * x.term.element) / x.probability.total + x.term.row
    return ir.sum(x)
