"""group_norm and its backward."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import rowjit
from rowjit.torch import _norms
from rowjit.torch._operator import Backward, Context, Forward, Results, derive, output_like
from rowjit.torch._routes import autocasts_to_f32, choose, why_not_weights, wide_dtype, widened


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.group_norm."""
    if route := choose("group_norm", input, weight, bias):
        dtype = None
        if autocasts_to_f32(input):
            dtype, weight, bias = torch.float32, widened(weight), widened(bias)
        y = _FORWARD.run(route, input, weight, bias, num_groups, eps, dtype)
        if y is not None:
            return _norms.contiguous_or_channels_last(y)
    return F.group_norm(input, num_groups, weight, bias, eps)


def _infer(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    dtype: torch.dtype | None,
) -> Tensor:
    return rowjit.group_norm(x, groups, weight, bias, eps=eps, out=output_like(x, dtype))


def _compute(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    dtype: torch.dtype | None,
) -> Results:
    out = output_like(x, dtype)
    return rowjit.group_norm(x, groups, weight, bias, eps=eps, return_stats=True, out=out)


def _fake(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    dtype: torch.dtype | None,
) -> Results:
    mean = x.new_empty((x.shape[0], groups), dtype=wide_dtype(x))
    return [torch.empty_like(x, dtype=dtype), mean, torch.empty_like(mean)]


def _why_not(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    dtype: torch.dtype | None,
) -> str | None:
    if x.dim() < 2 or groups < 1 or x.shape[1] % groups != 0:
        return "groups that do not divide the channels"
    return why_not_weights(x, (x.shape[1],), weight, bias) or _norms.why_not_eps(eps)


def _save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
    x, weight, bias, ctx.groups, ctx.eps, _ = inputs
    ctx.save_for_backward(x, weight, bias, results[1], results[2])


def _backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, mean, rstd = ctx.saved_tensors
    found = _BACKWARD.run(dy, x, mean, rstd, _norms.weight_for_backward(weight, bias), ctx.groups)
    if found is not None:
        return (*_norms.affine_gradients(found, weight, bias), None, None, None)

    def formula(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return torch.group_norm(
            x, ctx.groups, _norms.weight_for_backward(weight, bias), bias, ctx.eps
        )

    return (*derive(formula, ctx, dy, x, weight, bias), None, None, None)


def _gradients(
    dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, groups: int
) -> Results:
    dx = torch.empty_like(x)
    return _norms.present(*rowjit.group_norm_backward(dy, x, mean, rstd, groups, weight, out=dx))


_FORWARD = Forward(
    "group_norm",
    "Tensor x, Tensor? weight, Tensor? bias, SymInt groups, float eps, ScalarType? dtype",
    infer=_infer,
    compute=_compute,
    fake=_fake,
    why_not=_why_not,
    save=_save,
    backward=_backward,
)
_BACKWARD = Backward(
    "group_norm_backward",
    "Tensor dy, Tensor x, Tensor mean, Tensor rstd, Tensor? weight, SymInt groups",
    compute=_gradients,
    fake=lambda dy, x, mean, rstd, weight, groups: _norms.fake_gradients(x, weight, 2),
)
