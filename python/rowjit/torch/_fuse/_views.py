"""PyTorch's views, by name. Each has the parameters of its namesake."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from rowjit.torch._fuse._axes import Axis, Dim, flat, regroup, size_of, unite
from rowjit.torch._fuse._graph import View
from rowjit.torch._fuse._sizes import Refusal, Size, now


def place_of(dim: Any, rank: int) -> int:
    if not -rank <= int(dim) < rank:
        raise Refusal(f"expected a dim from {-rank} to {rank - 1}, got {dim}")
    return int(dim) % rank


def _listed(given: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    given = [*given, *named.values()]
    numbers = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
    if not all(isinstance(number, int | Size) for number in numbers):
        raise Refusal("expected whole numbers")
    return list(numbers)


def reshape(x: View, *sizes: Any, **named: Any) -> View:
    return replace(x, dims=regroup(x.dims, _listed(sizes, named)))


def reshape_as(x: View, other: View) -> View:
    return reshape(x, [size_of(dim) for dim in other.dims])


def _permute(x: View, *dims: Any, **named: Any) -> View:
    places = [place_of(dim, len(x.dims)) for dim in _listed(dims, named)]
    if sorted(places) != list(range(len(x.dims))):
        raise Refusal("expected each dim once")
    return replace(x, dims=[x.dims[place] for place in places])


def _transpose(x: View, dim0: int, dim1: int) -> View:
    dims, a, b = list(x.dims), place_of(dim0, len(x.dims)), place_of(dim1, len(x.dims))
    dims[a], dims[b] = dims[b], dims[a]
    return replace(x, dims=dims)


def _movedim(x: View, source: int, destination: int) -> View:
    dims = list(x.dims)
    dims.insert(place_of(destination, len(dims)), dims.pop(place_of(source, len(dims))))
    return replace(x, dims=dims)


def _with(x: View, start: int, end: int, dims: list[Dim]) -> View:
    return replace(x, dims=[*x.dims[:start], *dims, *x.dims[end:]])


def _flatten(x: View, start_dim: int = 0, end_dim: int = -1) -> View:
    start, end = place_of(start_dim, len(x.dims)), place_of(end_dim, len(x.dims)) + 1
    return _with(x, start, end, [flat(*x.dims[start:end])])


def _unflatten(x: View, dim: int, sizes: Sequence[Any]) -> View:
    place = place_of(dim, len(x.dims))
    return _with(x, place, place + 1, regroup([x.dims[place]], sizes))


def _unsqueeze(x: View, dim: int) -> View:
    place = place_of(dim, len(x.dims) + 1)
    return _with(x, place, place, [[]])


def _squeeze(x: View, dim: int | None = None) -> View:
    places = range(len(x.dims)) if dim is None else [place_of(dim, len(x.dims))]
    for place in reversed(places):
        if size_of(x.dims[place]) == 1:
            x = _with(x, place, place + 1, regroup([x.dims[place]], []))
    return x


def _index(x: View, index: Any) -> View:
    items = index if isinstance(index, tuple) else (index,)
    rest, dims = list(x.dims), list[Dim]()
    for item in items:
        if item is None:
            dims.append([])
        elif item is Ellipsis:
            count = len(x.dims) - sum(isinstance(other, slice) for other in items)
            dims, rest = dims + rest[:count], rest[count:]
        elif isinstance(item, slice) and item == slice(None) and rest:
            dims.append(rest.pop(0))
        else:
            raise Refusal("an index may hold only `:`, `...` and None")
    return replace(x, dims=dims + rest)


def _expand(x: View, *sizes: Any, **named: Any) -> View:
    """Each new axis becomes one of the data's when the two tensors meet."""
    wanted = _listed(sizes, named)
    dims: list[Dim] = [*[[] for _ in wanted[len(x.dims) :]], *x.dims]
    if len(wanted) < len(dims):
        raise Refusal("expected a size for each dim")
    for place, size in enumerate(wanted):
        if now(size) != -1:
            dims[place] = unite(dims[place], [Axis(size)] * (isinstance(size, Size) or size != 1))
            if size_of(dims[place]) != size:
                raise Refusal("expected to expand only dims of size 1")
    return replace(x, dims=dims)


def _contiguous(x: View, memory_format: torch.memory_format = torch.contiguous_format) -> View:
    if memory_format == torch.contiguous_format:
        return x.dense()
    return replace(x, order=flat(x.dims[0], *x.dims[2:], x.dims[1]))


VIEWS: dict[str, Callable[..., View]] = {
    "view": reshape,
    "reshape": reshape,
    "view_as": reshape_as,
    "reshape_as": reshape_as,
    "permute": _permute,
    "transpose": _transpose,
    "T": lambda x: replace(x, dims=x.dims[::-1]),
    "mT": lambda x: _transpose(x, -1, -2),
    "movedim": _movedim,
    "flatten": _flatten,
    "unflatten": _unflatten,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "expand": _expand,
    "expand_as": lambda x, other: _expand(x, [size_of(dim) for dim in other.dims]),
    "getitem": _index,
    "contiguous": _contiguous,
}
