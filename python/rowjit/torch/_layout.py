"""The strides of PyTorch's results, so that the same `view`s of ours work.

Those of axes of size 1 count too: a convolution reads from them whether its input is channels-last.

A kernel's result is laid out as its data is. Where PyTorch's is not, it is copied, as a kernel can
be several times slower if its data and result are in different orders. Each function here
takes such a result, and first tests for the usual case, in which it is right as it is.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from rowjit._core import is_row_major, on_huge_pages
from rowjit.torch._routes import HALVES, known

Ints = tuple[int, ...]


def empty_like(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """For a result. A large one gets huge pages, as do those that a kernel allocates."""
    return on_huge_pages(torch.empty_like(like, dtype=dtype))


def empty_row_major(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return on_huge_pages(torch.empty_like(like, dtype=dtype, memory_format=torch.contiguous_format))


def row_major(y: Tensor) -> Tensor:
    """As a layer norm or a softmax is laid out."""
    if not is_dynamo_compiling() and is_row_major(y):
        return y
    if _is_symbolic(y):
        return _in_format(y, channels_last=False)
    return _with_strides(y, _row_major_strides(y.shape))


def as_group_norm(x: Tensor, y: Tensor) -> Tensor:
    """Channels-last if `x` seems to be, and else row-major."""
    if not is_dynamo_compiling() and is_row_major(x):
        return y
    if _is_symbolic(x):
        return _in_format(y, channels_last=_looks_channels_last(x))
    if not _looks_channels_last(x):
        return row_major(y)
    return _with_strides(y, _dense_strides(x.shape, _channels_last_order(x.dim())))


def as_group_norm_gradient(x: Tensor, dx: Tensor) -> Tensor:
    """The same, but if `x` is contiguous in that order, its axes of size 1 keep their strides."""
    if not is_dynamo_compiling() and is_row_major(x):
        return dx
    if _is_symbolic(x) or 0 in x.shape or not _is_dense(x.shape, x.stride(), _suggested_order(x)):
        return as_group_norm(x, dx)
    return _with_strides(dx, x.stride())


def as_rms_norm(x: Tensor, y: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    """As the product below, which PyTorch then makes contiguous or channels-last."""
    if axis == -1 and not is_dynamo_compiling() and is_row_major(x):
        return y
    if _is_symbolic(x, weight):
        return as_group_norm(x, y)
    strides, order = _scaled_strides(x, axis, after=weight), _suggested_order(x)
    if not _is_dense(x.shape, strides, order):
        strides = _dense_strides(x.shape, order)
    return _with_strides(y, strides)


def as_rms_product(x: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
    """As `x * rstd * weight`, over the last axis."""
    if is_dynamo_compiling() or is_row_major(x) or _is_symbolic(x, weight):
        return y
    return _with_strides(y, _scaled_strides(x, -1, after=weight))


def as_rms_gradient(dy: Tensor, dx: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    """As `dy * weight * rstd`, to which PyTorch adds the other term in place."""
    if is_dynamo_compiling() or (axis == -1 and is_row_major(dy)) or _is_symbolic(dy, weight):
        return dx
    return _with_strides(dx, _scaled_strides(dy, axis, before=weight))


def as_rms_weight_gradient(dy: Tensor, x: Tensor, dweight: Tensor) -> Tensor:
    """Row-major, unless there is nothing to sum: then it is `dy * (x * rstd)`."""
    if dweight.dim() != x.dim() or _is_symbolic(dy, x):
        return row_major(dweight)
    normalized = _scaled_strides(x, -x.dim())
    return _with_strides(dweight, _product_strides(x.shape, _widened(dy), x.shape, normalized))


def _is_symbolic(x: Tensor, other: Tensor | None = None) -> bool:
    """Whether sizes or strides may be symbols, which cannot be cached or sorted."""
    return (
        is_dynamo_compiling()
        or x._has_symbolic_sizes_strides
        or (other is not None and other._has_symbolic_sizes_strides)
    )


def _with_strides(y: Tensor, strides: Ints) -> Tensor:
    if y.stride() == strides:
        return y
    return on_huge_pages(y.new_empty_strided(y.shape, strides)).copy_(y)


def _axes(rank: int) -> Ints:
    """The order of row-major. Each order lists the axes from the innermost."""
    return tuple(range(rank - 1, -1, -1))


def _channels_last_order(rank: int) -> Ints:
    return (1, *range(rank - 1, 1, -1), 0)


def _dense_strides(shape: Sequence[int], order: Sequence[int]) -> Ints:
    strides, step = [0] * len(shape), 1
    for axis in order:
        strides[axis] = step
        step = step * shape[axis]
    return tuple(strides)


@functools.lru_cache(1024)
def _row_major_strides(shape: Ints) -> Ints:
    return _dense_strides([max(size, 1) for size in shape], _axes(len(shape)))


def _is_dense(shape: Ints, strides: Ints, order: Sequence[int]) -> bool:
    """As `is_contiguous`, which passes over axes of size 1."""
    dense = _dense_strides(shape, order)
    return 0 in shape or all(shape[axis] == 1 or strides[axis] == dense[axis] for axis in order)


def _in_format(y: Tensor, *, channels_last: bool) -> Tensor:
    """It can be traced, also for sizes that come from data."""
    rank, layout = y.dim(), torch.contiguous_format
    if channels_last:
        layout = torch.channels_last if rank == 4 else torch.channels_last_3d
    order = _channels_last_order(rank) if channels_last else _axes(rank)
    dense = _dense_strides(y.shape, order)
    if False in [known(y.stride(axis) == dense[axis]) for axis in order]:
        return y.clone(memory_format=layout)
    return y


def _looks_channels_last(x: Tensor) -> bool:
    """PyTorch's `suggest_memory_format`, which its norms heed on the CPU. It can be traced."""
    if x.dim() not in (4, 5) or not x.is_cpu:
        return False
    shape, strides = x.shape, x.stride()
    if known(strides[1] == 0):
        return False
    least = 0
    for axis in _channels_last_order(len(shape)):
        if known(strides[axis] < least) or known(shape[axis] == 0, on_2_7=axis != 0):
            return False
        if axis == 0 and known(least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def _suggested_order(x: Tensor) -> Ints:
    return _channels_last_order(x.dim()) if _looks_channels_last(x) else _axes(x.dim())


def _scaled_strides(
    x: Tensor, axis: int, *, before: Tensor | None = None, after: Tensor | None = None
) -> Ints:
    """Those of `x * before * rstd * after`, where rstd has one value for the axes from `axis`."""
    shape, strides = x.shape, _widened(x)
    rows = (*shape[:axis], *[1] * -axis)
    if before is not None:
        strides = _product_strides(shape, strides, before.shape, _widened(before))
    strides = _product_strides(shape, strides, rows, _row_major_strides(rows))
    if after is not None:
        strides = _product_strides(shape, strides, after.shape, _widened(after))
    return strides


def _widened(x: Tensor) -> Ints:
    """The strides of `x` once PyTorch has converted it from 16 bits."""
    shape, strides = x.shape, x.stride()
    if x.dtype not in HALVES or _is_dense_in_some_order(shape, strides):
        return strides
    return _sorted_strides(shape, strides)


def _is_dense_in_some_order(shape: Ints, strides: Ints) -> bool:
    return _is_dense(shape, strides, sorted(range(len(shape)), key=strides.__getitem__))


@functools.lru_cache(1024)
def _product_strides(shape: Ints, strides: Ints, other_shape: Ints, other_strides: Ints) -> Ints:
    """Those of an element-wise op, by the rule of PyTorch's TensorIterator."""
    rank = len(shape)
    if other_shape == shape:
        orders = [_axes(rank), _channels_last_order(rank)][: 2 if rank == 4 else 1]
        for order in orders:
            if _is_dense(shape, strides, order) and _is_dense(shape, other_strides, order):
                return _row_major_strides(shape) if 0 in shape else _dense_strides(shape, order)
        if strides == other_strides and _is_dense_in_some_order(shape, strides):
            return strides
    added = rank - len(other_shape)
    spread = [
        stride if size == whole else 0
        for size, stride, whole in zip(other_shape, other_strides, shape[added:], strict=True)
    ]
    return _sorted_strides(shape, strides, (*[0] * added, *spread))


@functools.lru_cache(1024)
def _sorted_strides(shape: Ints, *operands: Ints) -> Ints:
    """Dense strides in the order of the first operand that tells, for each two axes."""

    def is_outside(axis: int, other: int) -> bool | None:
        for strides in operands:
            if strides[axis] == 0 or strides[other] == 0:
                continue
            if strides[axis] != strides[other]:
                return strides[axis] > strides[other]
            if shape[axis] > shape[other]:
                return True
        return None

    # Some pairs have no order, so the result depends on the steps: those of an insertion sort.
    order = list(_axes(len(shape)))
    for start in range(1, len(order)):
        moving = start
        for place in reversed(range(start)):
            outside = is_outside(order[place], order[moving])
            if outside:
                order[place], order[moving], moving = order[moving], order[place], place
            elif outside is not None:
                break
    if tuple(order) == _axes(len(shape)):
        return _row_major_strides(shape)
    return _dense_strides(shape, order)
