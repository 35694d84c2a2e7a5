"""rms_norm and its backward."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit import Error
from rowjit._types import bind
from rowjit.torch import _norms
from rowjit.torch._layout import as_rms_gradient, as_rms_norm, as_rms_weight_gradient, empty_like
from rowjit.torch._operator import (
    Backward,
    Context,
    Forward,
    Gradients,
    Results,
    derive,
)
from rowjit.torch._routes import (
    NUMBERS,
    Route,
    autocasts_to_f32,
    choose,
    log_fallback,
    log_refusal,
    scripted_as,
    why_not_weights,
    widened,
)

rms_kernel = bind("rms_norm", "x weight axis eps weight_offset round_before_weight y rstd")
_backward_kernel = bind("rms_norm_backward", "dy x rstd weight axis weight_offset dx dweight")
_F32_EPS, _F64_EPS = torch.finfo(torch.float32).eps, torch.finfo(torch.float64).eps
# Only in recent versions of PyTorch.
_HAS_AUTOCAST = torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA")


@scripted_as(F.rms_norm)
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As torch.nn.functional.rms_norm."""
    route = choose("rms_norm", input, weight)
    if (
        route
        and (eps is None or type(eps) in NUMBERS)
        and (axis := _norms.first_axis(input, normalized_shape))
    ):
        if eps is None:
            eps = _F64_EPS if input.dtype == torch.float64 else _F32_EPS
        dtype = None
        if input.is_cuda and _HAS_AUTOCAST and autocasts_to_f32(input):
            dtype, weight = torch.float32, widened(weight)
        y = run_rms_norm(route, input, weight, axis, eps, 0.0, False, dtype)
        if y is not None:
            return as_rms_norm(input, y, weight, axis)
    elif route:
        log_fallback("rms_norm", "this normalized_shape or eps")
    return F.rms_norm(input, normalized_shape, weight, eps)


def run_rms_norm(
    route: Route,
    x: Tensor,
    weight: Tensor | None,
    axis: int,
    eps: float,
    offset: float,
    rounds: bool,
    dtype: torch.dtype | None,
) -> Tensor | None:
    """None if the call is left to PyTorch."""
    if route != "direct":
        return _FORWARD.run(route, x, weight, axis, eps, offset, rounds, dtype)
    out = dtype and empty_like(x, dtype)
    try:
        y: Tensor = rms_kernel(x, weight, axis, eps, offset, rounds, out, False)[0]
    except Error as error:
        log_refusal("rms_norm", error)
        return None
    return y


def _compute(
    x: Tensor,
    weight: Tensor | None,
    axis: int,
    eps: float,
    offset: float,
    rounds: bool,
    dtype: torch.dtype | None,
) -> Results:
    out = dtype and empty_like(x, dtype)
    results: Results = rms_kernel(x, weight, axis, eps, offset, rounds, out, True)
    return results


def _fake(
    x: Tensor,
    weight: Tensor | None,
    axis: int,
    eps: float,
    offset: float,
    rounds: bool,
    dtype: torch.dtype | None,
) -> Results:
    return [torch.empty_like(x, dtype=dtype), _norms.fake_statistic(x, axis)]


def _why_not(x: Tensor, weight: Tensor | None, axis: int, eps: float, *_: object) -> str | None:
    if x.dim() == 0:
        return "a rank of 0"
    return why_not_weights(x, x.shape[axis:], weight) or _norms.why_not_eps(eps)


def _save(ctx: Context, inputs: tuple[Any, ...], results: Results) -> None:
    x, weight, ctx.axis, ctx.eps, ctx.offset, _, _ = inputs
    ctx.save_for_backward(x, weight, results[1])


def _backward(ctx: Context, dy: Tensor) -> Gradients:
    x, weight, rstd = ctx.saved_tensors
    dweight = ctx.needs_input_grad[1]
    found = _BACKWARD.run(ctx, dy, x, rstd, weight, ctx.axis, ctx.offset, dweight)
    if found is not None:
        dx, total = found
        total = None if total is None else as_rms_weight_gradient(dy, x, total)
        return as_rms_gradient(dy, dx, weight, ctx.axis), total, None, None, None, None, None

    def formula(x: Tensor, weight: Tensor | None) -> Tensor:
        scale = None if weight is None else weight + ctx.offset
        return F.rms_norm(x, x.shape[ctx.axis :], scale, ctx.eps)

    return (*derive(formula, ctx.needs_input_grad, dy, x, weight), None, None, None, None, None)


def _gradients(
    dy: Tensor,
    x: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    axis: int,
    offset: float,
    dweight: bool,
) -> Gradients:
    dx = empty_like(dy, x.dtype)
    found: Gradients = _backward_kernel(dy, x, rstd, weight, axis, offset, dx, dweight)
    return found


def _fake_gradients(
    dy: Tensor,
    x: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    axis: int,
    offset: float,
    dweight: bool,
) -> Results:
    return [torch.empty_like(dy, dtype=x.dtype), *_norms.fake_sums(x, x.shape[axis:], dweight)]


_FORWARD = Forward(
    "rms_norm",
    "Tensor x, Tensor? weight, int axis, float eps, float weight_offset, "
    "bool round_before_weight, ScalarType? dtype",
    compute=_compute,
    fake=_fake,
    why_not=_why_not,
    save=_save,
    backward=_backward,
)
_BACKWARD = Backward(
    "rms_norm_backward",
    "Tensor dy, Tensor x, Tensor rstd, Tensor? weight, int axis, float weight_offset, bool dweight",
    compute=_gradients,
    optional=1,
    fake=_fake_gradients,
)
