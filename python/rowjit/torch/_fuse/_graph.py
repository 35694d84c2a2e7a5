"""What a trace records: nodes of a formula, and the tensors that are views of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from rowjit.torch._fuse._axes import Dim, broadcast, flat

DTYPE_NAMES = {
    torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.int8: "i8",
    torch.int64: "i64",
}  # fmt: skip


@dataclass(eq=False)
class Node:
    formula: Callable[..., Any] | None
    """It takes the operands as values of rowjit.ir. An input has none."""
    operands: Sequence[Any]
    dtype: torch.dtype
    dims: Sequence[Dim]
    row: Dim | None = None
    """The axes that it reduces."""
    jumps: bool = False
    """Whether a rounding of an operand can change it by much more than a rounding."""
    is_cast: bool = False
    bounds: tuple[float, float] | None = None
    op: str = ""
    """PyTorch's name for it, or a name for a part of one of PyTorch's ops."""
    place: str = ""
    """The op and the line, for errors."""
    named: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class View:
    node: Node
    dims: Sequence[Dim]
    order: Dim | None = None
    """That of its axes in PyTorch's memory, from the outermost, unless it is that of the data."""

    def has_dims_of(self, node: Node) -> bool:
        return list(map(flat, self.dims)) == list(map(flat, node.dims))

    def dense(self) -> View:
        return replace(self, order=flat(*self.dims))


def pointwise(formula: Callable[..., Any], dtype: torch.dtype, *args: Any, **named: Any) -> View:
    views = [one for one in (*args, *named.values()) if isinstance(one, View)]
    dims = broadcast([view.dims for view in views])
    whole = (view.order for view in views if len(flat(*view.dims)) == len(flat(*dims)))
    return View(Node(formula, args, dtype, dims, named=named), dims, next(whole, None))


def mapped(function: Callable[[Any], Any], thing: Any) -> Any:
    """With the function applied to all that is in its tuples, lists and dicts."""
    if type(thing) is dict:
        return {key: mapped(function, value) for key, value in thing.items()}
    if isinstance(thing, tuple | list):
        items = [mapped(function, item) for item in thing]
        if hasattr(thing, "_fields"):
            return type(thing)(*items)
        return type(thing)(items)
    return function(thing)


def leaves(thing: Any) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    mapped(note, thing)
    return found
