"""layer_norm and its backward."""

from collections.abc import Sequence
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
    NUMBERS,
    autocasts_to_f32,
    choose,
    log_fallback,
    log_refusal,
    why_not_weights,
    widened,
)

_kernel = bind("layer_norm", "x weight bias axis eps y mean rstd")
_backward_kernel = bind("layer_norm_backward", "dy x mean rstd weight axis dx dweight dbias")


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.layer_norm."""
    route = choose("layer_norm", input, weight, bias)
    if route and type(eps) in NUMBERS and (axis := _norms.first_axis(input, normalized_shape)):
        dtype = None
        if input.is_cuda and autocasts_to_f32(input):
            dtype, weight, bias = torch.float32, widened(weight), widened(bias)
        if route == "direct":
            out = dtype and output_like(input, dtype)
            try:
                result: Tensor = _kernel(input, weight, bias, axis, eps, out, False, False)[0]
                return result.contiguous()
            except Error as error:
                log_refusal("layer_norm", error)
        elif (y := _FORWARD.run(route, input, weight, bias, axis, eps, dtype)) is not None:
            return y.contiguous()
    elif route:
        log_fallback("layer_norm", "this normalized_shape or eps")
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


def _compute(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axis: int,
    eps: float,
    dtype: torch.dtype | None,
) -> Results:
    out = dtype and output_like(x, dtype)
    results: Results = _kernel(x, weight, bias, axis, eps, out, True, True)
    return results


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


def _backward(ctx: Context, dy: Tensor) -> Gradients:
    x, weight, bias, mean, rstd = ctx.saved_tensors
    dweight, dbias = ctx.needs_input_grad[1:3]
    found = _BACKWARD.run(dy, x, mean, rstd, weight, ctx.axis, dweight, dbias)
    if found is not None:
        return (*found, None, None, None)

    def formula(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        weight = _norms.weight_beside(bias, weight)
        return F.layer_norm(x, x.shape[ctx.axis :], weight, bias, ctx.eps)

    return (*derive(formula, ctx, dy, x, weight, bias), None, None, None)


def _gradients(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    axis: int,
    dweight: bool,
    dbias: bool,
) -> Gradients:
    found: Gradients = _backward_kernel(dy, x, mean, rstd, weight, axis, True, dweight, dbias)
    return found


def _fake_gradients(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    axis: int,
    *wanted: bool,
) -> Results:
    return _norms.fake_gradients(x, x.shape[axis:], *wanted)


_FORWARD = Forward(
    "layer_norm",
    "Tensor x, Tensor? weight, Tensor? bias, int axis, float eps, ScalarType? dtype",
    compute=_compute,
    fake=_fake,
    why_not=_why_not,
    save=_save,
    backward=_backward,
)
_BACKWARD = Backward(
    "layer_norm_backward",
    "Tensor dy, Tensor x, Tensor mean, Tensor rstd, Tensor? weight, int axis, "
    "bool dweight, bool dbias",
    compute=_gradients,
    optional=2,
    fake=_fake_gradients,
)
