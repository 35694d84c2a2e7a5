"""Layer, RMS, group and L2 norms. docs/ops.md has the formulas and the edge cases."""

from typing import Any, Literal, overload

from ._types import A, Array, bind

_layer = bind("layer_norm")
_layer_backward = bind("layer_norm_backward")
_rms = bind("rms_norm")
_rms_backward = bind("rms_norm_backward")
_add_layer = bind("add_layer_norm")
_add_layer_backward = bind("add_layer_norm_backward")
_add_rms = bind("add_rms_norm")
_add_rms_backward = bind("add_rms_norm_backward")
_group = bind("group_norm")
_group_backward = bind("group_norm_backward")
_l2 = bind("l2_normalize")
_l2_backward = bind("l2_normalize_backward")


@overload
def layer_norm(
    x: A,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    return_stats: Literal[False] = ...,
    out: Array | None = ...,
) -> A: ...
@overload
def layer_norm(
    x: A,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    return_stats: Literal[True],
    out: Array | None = ...,
) -> tuple[A, Any, Any]: ...
@overload
def layer_norm(
    x: A,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    return_stats: bool,
    out: Array | None = ...,
) -> Any: ...
def layer_norm(
    x: A,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    axis: int = -1,
    return_stats: bool = False,
    out: Array | None = None,
) -> Any:
    """(x - mean) * rstd * weight + bias, over the axes from `axis` to the last.

    With `return_stats` it gives y, mean and rstd.
    """
    stats = bool(return_stats)
    results = _layer(x, weight, bias, eps, axis, out, stats, stats)
    return results if stats else results[0]


def layer_norm_backward(
    dy: A,
    x: Array,
    mean: Array,
    rstd: Array,
    weight: Array | None = None,
    *,
    axis: int = -1,
    out: Array | None = None,
) -> tuple[A, Any, Any]:
    """dx, dweight and dbias. The last two are None without a weight."""
    sums = weight is not None
    results: tuple[A, Any, Any] = _layer_backward(dy, x, mean, rstd, weight, axis, out, sums, sums)
    return results


@overload
def rms_norm(
    x: A,
    weight: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    weight_offset: float = ...,
    round_before_weight: bool = ...,
    return_stats: Literal[False] = ...,
    out: Array | None = ...,
) -> A: ...
@overload
def rms_norm(
    x: A,
    weight: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    weight_offset: float = ...,
    round_before_weight: bool = ...,
    return_stats: Literal[True],
    out: Array | None = ...,
) -> tuple[A, Any]: ...
@overload
def rms_norm(
    x: A,
    weight: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    weight_offset: float = ...,
    round_before_weight: bool = ...,
    return_stats: bool,
    out: Array | None = ...,
) -> Any: ...
def rms_norm(
    x: A,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    axis: int = -1,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    return_stats: bool = False,
    out: Array | None = None,
) -> Any:
    """x * rstd * (weight + weight_offset), over the axes from `axis` to the last.

    Gemma's has `weight_offset=1`, and Llama's `round_before_weight`. With `return_stats` it gives y
    and rstd.
    """
    stats = bool(return_stats)
    results = _rms(x, weight, eps, weight_offset, round_before_weight, axis, out, stats)
    return results if stats else results[0]


def rms_norm_backward(
    dy: A,
    x: Array,
    rstd: Array,
    weight: Array | None = None,
    *,
    axis: int = -1,
    weight_offset: float = 0.0,
    out: Array | None = None,
) -> tuple[A, Any]:
    """dx and dweight, which is None without a weight."""
    sums = weight is not None
    results: tuple[A, Any] = _rms_backward(dy, x, rstd, weight, weight_offset, axis, out, sums)
    return results


@overload
def add_layer_norm(
    x: A,
    residual: Array,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    return_stats: Literal[False] = ...,
    out: Array | None = ...,
    sum_out: Array | None = ...,
) -> tuple[A, A]: ...
@overload
def add_layer_norm(
    x: A,
    residual: Array,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    return_stats: Literal[True],
    out: Array | None = ...,
    sum_out: Array | None = ...,
) -> tuple[A, A, Any, Any]: ...
@overload
def add_layer_norm(
    x: A,
    residual: Array,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    return_stats: bool,
    out: Array | None = ...,
    sum_out: Array | None = ...,
) -> Any: ...
def add_layer_norm(
    x: A,
    residual: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    axis: int = -1,
    return_stats: bool = False,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> Any:
    """layer_norm of the rounded x + residual, and that sum; then mean and rstd if asked."""
    stats = bool(return_stats)
    results = _add_layer(x, residual, weight, bias, eps, axis, out, sum_out, stats, stats)
    return results if stats else results[:2]


def add_layer_norm_backward(
    dy: A,
    dsum: Array | None,
    sum: Array,
    mean: Array,
    rstd: Array,
    weight: Array | None = None,
    *,
    axis: int = -1,
    out: Array | None = None,
) -> tuple[A, Any, Any]:
    """As layer_norm_backward, with `dsum` added to dx, which is the gradient of both inputs."""
    sums = weight is not None
    results: tuple[A, Any, Any] = _add_layer_backward(
        dy, dsum, sum, mean, rstd, weight, axis, out, sums, sums
    )
    return results


@overload
def add_rms_norm(
    x: A,
    residual: Array,
    weight: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    weight_offset: float = ...,
    round_before_weight: bool = ...,
    return_stats: Literal[False] = ...,
    out: Array | None = ...,
    sum_out: Array | None = ...,
) -> tuple[A, A]: ...
@overload
def add_rms_norm(
    x: A,
    residual: Array,
    weight: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    weight_offset: float = ...,
    round_before_weight: bool = ...,
    return_stats: Literal[True],
    out: Array | None = ...,
    sum_out: Array | None = ...,
) -> tuple[A, A, Any]: ...
@overload
def add_rms_norm(
    x: A,
    residual: Array,
    weight: Array | None = ...,
    *,
    eps: float = ...,
    axis: int = ...,
    weight_offset: float = ...,
    round_before_weight: bool = ...,
    return_stats: bool,
    out: Array | None = ...,
    sum_out: Array | None = ...,
) -> Any: ...
def add_rms_norm(
    x: A,
    residual: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    axis: int = -1,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    return_stats: bool = False,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> Any:
    """rms_norm of the rounded x + residual, and that sum; then rstd if asked."""
    stats = bool(return_stats)
    results = _add_rms(
        x, residual, weight, eps, weight_offset, round_before_weight, axis, out, sum_out, stats
    )
    return results if stats else results[:2]


def add_rms_norm_backward(
    dy: A,
    dsum: Array | None,
    sum: Array,
    rstd: Array,
    weight: Array | None = None,
    *,
    axis: int = -1,
    weight_offset: float = 0.0,
    out: Array | None = None,
) -> tuple[A, Any]:
    """As rms_norm_backward, with `dsum` added to dx, which is the gradient of both inputs."""
    sums = weight is not None
    results: tuple[A, Any] = _add_rms_backward(
        dy, dsum, sum, rstd, weight, weight_offset, axis, out, sums
    )
    return results


@overload
def group_norm(
    x: A,
    groups: int,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    return_stats: Literal[False] = ...,
    out: Array | None = ...,
) -> A: ...
@overload
def group_norm(
    x: A,
    groups: int,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    return_stats: Literal[True],
    out: Array | None = ...,
) -> tuple[A, Any, Any]: ...
@overload
def group_norm(
    x: A,
    groups: int,
    weight: Array | None = ...,
    bias: Array | None = ...,
    *,
    eps: float = ...,
    return_stats: bool,
    out: Array | None = ...,
) -> Any: ...
def group_norm(
    x: A,
    groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    return_stats: bool = False,
    out: Array | None = None,
) -> Any:
    """Layer norm of each group of channels of x, which is [N, C, ...] whatever its strides.

    With `return_stats` it gives y, and a mean and rstd of [N, groups].
    """
    stats = bool(return_stats)
    results = _group(x, groups, weight, bias, eps, out, stats, stats)
    return results if stats else results[0]


def group_norm_backward(
    dy: A,
    x: Array,
    mean: Array,
    rstd: Array,
    groups: int,
    weight: Array | None = None,
    *,
    out: Array | None = None,
) -> tuple[A, Any, Any]:
    """dx, dweight and dbias. The last two are None without a weight."""
    sums = weight is not None
    results: tuple[A, Any, Any] = _group_backward(
        dy, x, mean, rstd, groups, weight, out, sums, sums
    )
    return results


def l2_normalize(x: A, *, axis: int = -1, eps: float = 1e-12, out: Array | None = None) -> A:
    """x / max(norm, eps), along `axis`."""
    y: A = _l2(x, eps, axis, out)[0]
    return y


def l2_normalize_backward(
    dy: A, x: Array, *, axis: int = -1, eps: float = 1e-12, out: Array | None = None
) -> A:
    """The gradient of x."""
    dx: A = _l2_backward(dy, x, eps, axis, out)[0]
    return dx
