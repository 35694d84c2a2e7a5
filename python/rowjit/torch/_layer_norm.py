"""layer_norm and its backward."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import rowjit
from rowjit.torch import _norms
from rowjit.torch._operator import Backward, Context, Forward, Results, derive, output_like
from rowjit.torch._routes import autocasts_to_f32, choose, why_not_weights, widened


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.layer_norm."""
    route = choose("layer_norm", input, weight, bias)
    if route and (axis := _norms.first_axis(input, normalized_shape)):
        dtype = None
        if autocasts_to_f32(input):
            dtype, weight, bias = torch.float32, widened(weight), widened(bias)
        y = _FORWARD.run(route, input, weight, bias, axis, eps, dtype)
        if y is not None:
            return y.contiguous()
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


def _infer(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axis: int,
    eps: float,
    dtype: torch.dtype | None,
) -> Tensor:
    return rowjit.layer_norm(x, weight, bias, eps=eps, axis=axis, out=output_like(x, dtype))


def _compute(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axis: int,
    eps: float,
    dtype: torch.dtype | None,
) -> Results:
    out = output_like(x, dtype)
    return rowjit.layer_norm(x, weight, bias, eps=eps, axis=axis, return_stats=True, out=out)


def _fake(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axis: int,
    eps: float,
    dtype: torch.dtype | None,
) -> Results:
    mean, rstd = _norms.fake_statistic(x, axis), _norms.fake_statistic(x, axis)
    return [torch.empty_like(x, dtype=dtype), mean, rstd]


def _why_not(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axis: int,
    eps: float,
    dtype: torch.dtype | None,
) -> str | None:
    return why_not_weights(x, x.shape[axis:], weight, bias) or _norms.why_not_eps(eps)


def _save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
    x, weight, bias, ctx.axis, ctx.eps, _ = inputs
    ctx.save_for_backward(x, weight, bias, results[1], results[2])


def _backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, mean, rstd = ctx.saved_tensors
    found = _BACKWARD.run(dy, x, mean, rstd, _norms.weight_for_backward(weight, bias), ctx.axis)
    if found is not None:
        return (*_norms.affine_gradients(found, weight, bias), None, None, None)

    def formula(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        weight = _norms.weight_for_backward(weight, bias)
        return F.layer_norm(x, x.shape[ctx.axis :], weight, bias, ctx.eps)

    return (*derive(formula, ctx, dy, x, weight, bias), None, None, None)


def _gradients(
    dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, axis: int
) -> Results:
    dx = torch.empty_like(x)
    return _norms.present(*rowjit.layer_norm_backward(dy, x, mean, rstd, weight, axis=axis, out=dx))


_FORWARD = Forward(
    "layer_norm",
    "Tensor x, Tensor? weight, Tensor? bias, int axis, float eps, ScalarType? dtype",
    infer=_infer,
    compute=_compute,
    fake=_fake,
    why_not=_why_not,
    save=_save,
    backward=_backward,
)
_BACKWARD = Backward(
    "layer_norm_backward",
    "Tensor dy, Tensor x, Tensor mean, Tensor rstd, Tensor? weight, int axis",
    compute=_gradients,
    fake=lambda dy, x, mean, rstd, weight, axis: _norms.fake_gradients(x, weight, 2),
)
