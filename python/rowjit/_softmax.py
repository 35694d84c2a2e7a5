"""Softmax and log-softmax. docs/ops.md has the edge cases."""

from ._types import A, Array, bind

_softmax = bind("softmax")
_softmax_backward = bind("softmax_backward")
_log_softmax = bind("log_softmax")
_log_softmax_backward = bind("log_softmax_backward")


def softmax(
    x: A,
    *,
    axis: int = -1,
    scale: float = 1.0,
    bias: Array | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    causal: bool = False,
    out: Array | None = None,
) -> A:
    """Softmax of scale * x + bias along `axis`, among the columns that are kept. The others get 0.

    `mask` keeps where it is true, and `lengths` the first so many of each row. These two and `bias`
    broadcast. `causal` keeps column j of query i, along axis -2, when j <= i + length - queries,
    where the length is the row's own if `lengths` is given.
    """
    y: A = _softmax(x, scale, bias, mask, lengths, causal, axis, out)[0]
    return y


def softmax_backward(
    dy: A,
    y: Array,
    *,
    axis: int = -1,
    scale: float = 1.0,
    mask: Array | None = None,
    lengths: Array | None = None,
    causal: bool = False,
    out: Array | None = None,
) -> A:
    """The gradient of x, from the result of `softmax` and its options."""
    dx: A = _softmax_backward(dy, y, scale, mask, lengths, causal, axis, out)[0]
    return dx


def log_softmax(
    x: A,
    *,
    axis: int = -1,
    scale: float = 1.0,
    bias: Array | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    causal: bool = False,
    out: Array | None = None,
) -> A:
    """The logarithm of `softmax`, with the same options. Columns that are not kept get -inf."""
    y: A = _log_softmax(x, scale, bias, mask, lengths, causal, axis, out)[0]
    return y


def log_softmax_backward(
    dy: A,
    y: Array,
    *,
    axis: int = -1,
    scale: float = 1.0,
    mask: Array | None = None,
    lengths: Array | None = None,
    causal: bool = False,
    out: Array | None = None,
) -> A:
    """The gradient of x, from the result of `log_softmax` and its options."""
    dx: A = _log_softmax_backward(dy, y, scale, mask, lengths, causal, axis, out)[0]
    return dx
