"""What runs a plan, once its inputs have been viewed as rows: its formula, or a built-in op."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from torch import Tensor

from rowjit import Error, Op, _core
from rowjit.torch._routes import Route, choose
from rowjit.torch._wrap import Origin, call_op

ThingT = TypeVar("ThingT")
OwnCode = Callable[..., Tensor]
"""The same function of the kernel's inputs, in PyTorch's ops."""


class Kernel(Protocol):
    def __call__(
        self, inputs: list[Tensor], options: list[float], own_code: OwnCode | None
    ) -> Sequence[Tensor]:
        """With `own_code`, a backward that the kernel cannot take is left to PyTorch."""


def route_of(name: str, own_code: OwnCode | None, *tensors: Any) -> Route:
    """For a built-in op, which has a formula of its own in PyTorch's ops."""
    route = required(name, choose(name, *tensors))
    return "patched" if own_code and route == "autograd" else route


def required(name: str, thing: ThingT | None) -> ThingT:
    if thing is None:
        raise Error(f"{name}: it does not take these tensors", "unsupported")
    return thing


class FormulaKernel:
    def __init__(self, op: Op, axis: int, sources: Sequence[set[int]] | None) -> None:
        """`sources` are those of an Origin, or None if no input needs a gradient."""
        self._op, self._text, self._sources = op, op.text, sources
        self._axis, self._outputs = axis, [None] * len(op.outputs)
        self._direct = _core.function(op._program, [*op.inputs, *op.options, "axis", *op.outputs])

    def __call__(
        self, inputs: list[Tensor], options: list[float], own_code: OwnCode | None
    ) -> Sequence[Tensor]:
        if self._sources is None:
            return self._direct(*inputs, *options, self._axis, *self._outputs)
        op = self._op
        tensors = dict(zip(op.inputs, inputs, strict=True))
        numbers = dict(zip(op.options, options, strict=True))
        origin = Origin(self._sources, own_code)
        return call_op(op.name, self._text, tensors, numbers, "", self._axis, origin=origin)
