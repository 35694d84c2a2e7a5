"""group_norm and its backward."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit import Error
from rowjit._types import bind
from rowjit.torch import _norms
from rowjit.torch._operator import (
    Backward,
    Context,
    Forward,
    Gradients,
    Results,
    derive,
    output_like,
)
from rowjit.torch._routes import (
    INTEGERS,
    NUMBERS,
    autocasts_to_f32,
    choose,
    differ,
    log_fallback,
    log_refusal,
    why_not_weights,
    wide_dtype,
    widened,
)

_kernel = bind("group_norm", "x weight bias groups eps y mean rstd")
_backward_kernel = bind("group_norm_backward", "dy x mean rstd weight groups dx dweight dbias")


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.group_norm."""
    route = choose("group_norm", input, weight, bias)
    if route and type(num_groups) in INTEGERS and type(eps) in NUMBERS:
        dtype = None
        if input.is_cuda and autocasts_to_f32(input):
            dtype, weight, bias = torch.float32, widened(weight), widened(bias)
        if route == "direct":
            out = dtype and output_like(input, dtype)
            try:
                result = _kernel(input, weight, bias, num_groups, eps, out, False, False)[0]
                return _norms.contiguous_or_channels_last(result)
            except Error as error:
                log_refusal("group_norm", error)
        elif (y := _FORWARD.run(route, input, weight, bias, num_groups, eps, dtype)) is not None:
            return _norms.contiguous_or_channels_last(y)
    elif route:
        log_fallback("group_norm", "a num_groups or eps of this type")
    return F.group_norm(input, num_groups, weight, bias, eps)


def _compute(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    dtype: torch.dtype | None,
) -> Results:
    out = dtype and output_like(x, dtype)
    results: Results = _kernel(x, weight, bias, groups, eps, out, True, True)
    return results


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
    if x.dim() < 2 or groups < 1 or differ((x.shape[1] % groups,), (0,)):
        return "groups that do not divide the channels"
    return why_not_weights(x, (x.shape[1],), weight, bias) or _norms.why_not_eps(eps)


def _save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
    x, weight, bias, ctx.groups, ctx.eps, _ = inputs
    ctx.save_for_backward(x, weight, bias, results[1], results[2])


def _backward(ctx: Context, dy: Tensor) -> Gradients:
    x, weight, bias, mean, rstd = ctx.saved_tensors
    dweight, dbias = ctx.needs_input_grad[1:3]
    found = _BACKWARD.run(dy, x, mean, rstd, weight, ctx.groups, dweight, dbias)
    if found is not None:
        return (*found, None, None, None)

    def formula(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return torch.group_norm(x, ctx.groups, _norms.weight_beside(bias, weight), bias, ctx.eps)

    return (*derive(formula, ctx, dy, x, weight, bias), None, None, None)


def _gradients(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    groups: int,
    dweight: bool,
    dbias: bool,
) -> Gradients:
    found: Gradients = _backward_kernel(dy, x, mean, rstd, weight, groups, True, dweight, dbias)
    return found


def _fake_gradients(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    groups: int,
    *wanted: bool,
) -> Results:
    return _norms.fake_gradients(x, x.shape[1:2], *wanted)


_FORWARD = Forward(
    "group_norm",
    "Tensor x, Tensor? weight, Tensor? bias, SymInt groups, float eps, ScalarType? dtype",
    compute=_compute,
    fake=_fake,
    why_not=_why_not,
    save=_save,
    backward=_backward,
)
_BACKWARD = Backward(
    "group_norm_backward",
    "Tensor dy, Tensor x, Tensor mean, Tensor rstd, Tensor? weight, SymInt groups, "
    "bool dweight, bool dbias",
    compute=_gradients,
    optional=2,
    fake=_fake_gradients,
)
