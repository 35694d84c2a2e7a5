from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from . import _core


class Array(Protocol):
    """A NumPy array, a PyTorch tensor, or any other array that speaks DLPack."""

    def __dlpack__(self) -> Any: ...


A = TypeVar("A", bound=Array)
# Makes a named tuple, more quickly than its own constructor.
named = tuple.__new__


def bind(
    op: str, names: str = "", results: type[tuple[Any, ...]] = tuple, *, pads: bool = True
) -> Callable[..., Any]:
    """The op as a function of these inputs, options and outputs, in this order.

    Without `names` it takes all of them: the inputs and options in the order of the op's table in
    ir/ops/, then `axis` if it has one, then the outputs.

    None leaves out an input, or an option that has no default. An output is an array to write,
    False to leave it out, or None or True to have it allocated. The result is a tuple of outputs,
    of the type `results`. Unless it `pads`, an op on keys need not write beyond its count.
    """
    return _core.function(op, names.split(), results, pads)
