"""The axes of a formula. A tensor's dimension is a list of them, and is empty if its size is 1.

A view only regroups axes, or splits one in two, and broadcasting makes two axes one. So in the end
every tensor of a trace is a view of one grid, over which the kernel runs.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from rowjit.torch._fuse._sizes import Refusal, Size, now


class Axis:
    def __init__(self, size: Any) -> None:
        self.size = size
        self.parts: list[Axis] | None = None


Dim = list[Axis]


def flat(*dims: Iterable[Axis]) -> Dim:
    """The axes that these have become."""
    return [
        part
        for dim in dims
        for axis in dim
        for part in ([axis] if axis.parts is None else flat(axis.parts))
    ]


def size_of(dim: Dim) -> Any:
    return dim[0].size if len(dim) == 1 else math.prod(axis.size for axis in dim)


def _split(axis: Axis, outer: Any, inner: Any) -> Dim:
    if outer * inner != axis.size:
        raise Refusal("these sizes do not divide the tensor's axes, so it is no view")
    axis.parts = [Axis(outer), Axis(inner)]
    return axis.parts


def _drop(axes: Dim) -> None:
    for axis in flat(axes):
        if axis.size != 1:
            raise Refusal("the sizes do not match")
        axis.parts = []


def unite(first: Dim, second: Dim) -> Dim:
    """The dimension to which two broadcast."""
    if not flat(first) or not flat(second):
        return first if flat(first) else second
    sizes = now(size_of(first)), now(size_of(second))
    if sizes[0] != sizes[1]:
        # As a condition, it keeps the refusal from calls whose sizes do match.
        if 1 not in sizes and size_of(first) != size_of(second):
            raise Refusal(f"the sizes {sizes[0]} and {sizes[1]} do not broadcast")
        _drop(first if sizes[0] == 1 else second)
        return second if sizes[0] == 1 else first
    left, right = flat(first), flat(second)
    while left and right:
        a, b = left[0], right[0]
        if a is b or (now(a.size) == now(b.size) and a.size == b.size):
            if a is not b:
                b.parts = [a]
            left, right = left[1:], right[1:]
        else:
            large, small = (a, b) if now(a.size) > now(b.size) else (b, a)
            _split(large, small.size, large.size // small.size)
        left, right = flat(left), flat(right)
    _drop(left + right)
    return first


def broadcast(shapes: Sequence[Sequence[Dim]]) -> list[Dim]:
    dims: list[Dim] = [[] for _ in range(max(map(len, shapes), default=0))]
    for shape in shapes:
        for place in range(-len(shape), 0):
            dims[place] = unite(dims[place], shape[place])
    return dims


def _take(axes: Dim, size: Any, end: int) -> Dim:
    """Removes axes with `size` elements in all from the start (0) or the end (-1)."""
    taken: Dim = []
    if isinstance(size, Size) and now(size) == 1 and axes and now(axes[end].size) == 1:
        taken.append(axes.pop(end))
    while axes and now(size_of(taken)) < now(size):
        axis, rest = axes.pop(end), size // size_of(taken)
        if now(axis.size) > now(rest):
            sizes = (rest, axis.size // rest)
            parts = list(_split(axis, *(sizes[::-1] if end else sizes)))
            axis = parts.pop(end)
            axes.insert(len(axes) if end else 0, parts[0])
        taken.append(axis)
    return taken[::-1] if end else taken


def regroup(dims: Sequence[Dim], sizes: Sequence[Any]) -> list[Dim]:
    """As `reshape`."""
    axes = flat(*dims)
    free = next((place for place, size in enumerate(sizes) if size == -1), len(sizes))
    made = [_take(axes, size, 0) for size in sizes[:free]]
    if free < len(sizes):
        last = [_take(axes, size, -1) for size in reversed(sizes[free + 1 :])]
        made += [axes, *reversed(last)]
    elif made:
        made[-1] += axes
    else:
        _drop(axes)
    for place, size in enumerate(sizes):
        if place != free and size_of(made[place]) != size:
            raise Refusal("these sizes do not divide the tensor's axes, so it is no view")
    return made
