"""Unique, segment sums and sparse optimizers. docs/dedup.md has the rules."""

from typing import Any, NamedTuple

from ._core import cut_to_count
from ._dlpack import counted
from ._error import Error
from ._types import A, Array, bind, named

_unique, _padded_unique = bind("unique", pads=False), bind("unique")
_segment_sum = bind("segment_sum")
_dedup_sum, _padded_dedup_sum = bind("dedup_sum", pads=False), bind("dedup_sum")
_sgd = bind("sparse_sgd")
_adagrad = bind("sparse_adagrad")
_adam = bind("sparse_adam")


class Unique(NamedTuple):
    values: Any
    inverse: Any
    """Of the keys' shape: values[inverse] == keys."""
    counts: Any
    first: Any
    """The first position of each value, in row-major order."""
    count: Any
    """The number of values, as an array of no axes."""


class DedupSum(NamedTuple):
    keys: Any
    sums: Any
    count: Any
    """The number of keys, as an array of no axes."""


def _cut_anywhere(count: Any, *results: Any) -> list[Any]:
    """As `cut_to_count`, for any library and device."""
    end = counted(count)
    return [None if result is None else result[:end, ...] for result in results]


def unique(
    keys: Array,
    *,
    key_bound: int | None = None,
    sorted: bool = False,
    padded: bool = False,
    return_inverse: bool = True,
    return_counts: bool = True,
    return_first: bool = True,
) -> Unique:
    """The distinct keys, in the order in which they first appear, or `sorted`.

    `key_bound` promises that all are below it. With `padded`, results have a row for each key, and
    the first `count` are valid, so that a call on a GPU need not wait. A result whose `return_`
    option is false is not computed, and is None.
    """
    values, inverse, counts, first, count = (_padded_unique if padded else _unique)(
        keys,
        key_bound,
        sorted,
        None,
        None if return_inverse else False,
        None if return_counts else False,
        None if return_first else False,
        None,
    )
    if not padded:
        cut = cut_to_count(count, values, counts, first)
        values, counts, first = cut or _cut_anywhere(count, values, counts, first)
    return named(Unique, (values, inverse, counts, first, count))


def segment_sum(rows: A, ids: Array, segments: int) -> A:
    """sums[s] is the sum of the rows whose id is s. Those with a negative id are left out."""
    sums: A = _segment_sum(rows, ids, segments, None)[0]
    return sums


def dedup_sum(
    keys: Array,
    rows: Array,
    *,
    key_bound: int | None = None,
    padding_idx: int | None = None,
    padded: bool = False,
    sorted: bool = False,
    offsets: Array | None = None,
    weights: Array | None = None,
    mean: bool = False,
) -> DedupSum:
    """The distinct keys, as from `unique`, and the sum of the rows of each.

    Padding is -1 and `padding_idx`, and every other key is kept. With `padded`, the keys after the
    first `count` are -1, and their sums are not written.

    `offsets` cuts the keys into bags: there are bags + 1 of them, from 0 to the number of keys.
    `rows` then has a row for each bag, which stands for each of its keys: times that key's element
    of `weights`, or with `mean` divided by the number of the bag's keys that are not padding.
    """
    op = _padded_dedup_sum if padded else _dedup_sum
    distinct, sums, count = op(
        keys, rows, key_bound, padding_idx, offsets, weights, mean, sorted, None, None, None
    )
    if not padded:
        cut = cut_to_count(count, distinct, sums)
        distinct, sums = cut or _cut_anywhere(count, distinct, sums)
        if not cut and hasattr(sums, "untyped_storage"):
            sums = sums.clone()  # Or torch.save would write the rows that were never written.
    return named(DedupSum, (distinct, sums, count))


def sparse_sgd(
    table: Array,
    keys: Array,
    grads: Array,
    *,
    lr: float | Array,
    padding_idx: int | None = None,
    offsets: Array | None = None,
    weights: Array | None = None,
    mean: bool = False,
) -> None:
    """Sums the gradients of each key, and updates its row of `table` in place.

    `offsets`, `weights` and `mean` give a gradient for each bag, as in `dedup_sum`.
    """
    _sgd(table, keys, grads, lr, padding_idx, offsets, weights, mean)


def sparse_adagrad(
    table: Array,
    state: Array,
    keys: Array,
    grads: Array,
    *,
    lr: float | Array,
    eps: float = 1e-10,
    padding_idx: int | None = None,
    offsets: Array | None = None,
    weights: Array | None = None,
    mean: bool = False,
) -> None:
    """Sums the gradients of each key, and updates its rows of `table` and `state` in place.

    A `state` of shape [entries] is row-wise: state += mean(g^2).
    `offsets`, `weights` and `mean` give a gradient for each bag, as in `dedup_sum`.
    """
    _adagrad(table, state, keys, grads, lr, eps, padding_idx, offsets, weights, mean)


def sparse_adam(
    table: Array,
    m: Array,
    v: Array,
    keys: Array,
    grads: Array,
    *,
    step: int | Array,
    lr: float | Array,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    padding_idx: int | None = None,
    offsets: Array | None = None,
    weights: Array | None = None,
    mean: bool = False,
) -> None:
    """A step of `torch.optim.SparseAdam`, in place, on the rows named. `step` counts from 1.

    `offsets`, `weights` and `mean` give a gradient for each bag, as in `dedup_sum`.
    """
    try:
        beta1, beta2 = betas
    except (TypeError, ValueError):
        raise Error(f"sparse_adam: betas: expected two numbers, got {betas!r}") from None
    _adam(
        table, m, v, keys, grads, step, lr, beta1, beta2, eps, padding_idx, offsets, weights, mean
    )
