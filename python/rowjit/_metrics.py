"""Cross-entropy, top-k and argmax. docs/ops.md has the edge cases."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from ._types import A, Array, bind

Reduction = Literal["mean", "sum", "none"]


class CrossEntropy(NamedTuple):
    """Arrays. The totals are over the rows that are not ignored."""

    loss: Any
    loss_sum: Any
    weight_sum: Any
    count: Any
    top1_hits: Any
    """None without `top_k`; likewise `topk_hits`."""
    topk_hits: Any
    grad: Any
    """None without `return_grad`."""


class TopK(NamedTuple):
    values: Any
    indices: Any


_loss: Callable[..., CrossEntropy] = bind("cross_entropy", results=CrossEntropy)
# The first argument decides the kind of the results, and `dloss` may be a mere number of NumPy's.
_loss_backward = bind(
    "cross_entropy_backward",
    "logits dloss target weight axis ignore_index label_smoothing reduction dlogits",
)
_top_k: Callable[..., TopK] = bind("top_k", results=TopK)
_argmax = bind("argmax")
_in_top_k = bind("in_top_k")


def cross_entropy(
    logits: Array,
    target: Array,
    *,
    axis: int = -1,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    top_k: int | None = None,
    return_grad: bool = False,
    grad_scale: float | Array = 1.0,
) -> CrossEntropy:
    """PyTorch's loss for class indices, its gradient and accuracy, from one read of the logits.

    `grad` is that of the loss, or with no reduction of its sum, times `grad_scale`.
    """
    hits = top_k is not None
    return _loss(
        logits, target, weight, ignore_index, grad_scale, label_smoothing, reduction, top_k, axis,
        True, True, True, True, hits, hits, bool(return_grad),
    )  # fmt: skip


def cross_entropy_backward(
    dloss: Array,
    logits: A,
    target: Array,
    *,
    axis: int = -1,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    out: Array | None = None,
) -> A:
    """The gradient of the logits. `dloss` has the shape of the loss."""
    dlogits: A = _loss_backward(
        logits, dloss, target, weight, axis, ignore_index, label_smoothing, reduction, out
    )[0]
    return dlogits


def top_k(x: Array, k: int, *, axis: int = -1, largest: bool = True) -> TopK:
    """The k largest or smallest along `axis`, sorted. Ties go by index, and NaN is largest."""
    return _top_k(x, k, largest, axis, None, None)


def argmax(x: Array, *, axis: int = -1) -> Any:
    """The first index of `top_k`, for each row."""
    return _argmax(x, axis, None)[0]


def in_top_k(x: Array, target: Array, k: int, *, axis: int = -1) -> Any:
    """Whether `top_k` would return each row's target. It counts, and never sorts."""
    return _in_top_k(x, target, k, axis, None)[0]
