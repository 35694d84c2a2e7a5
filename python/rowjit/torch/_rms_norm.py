"""rms_norm and its backward."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit._types import bind
from rowjit.torch import _norms
from rowjit.torch._operator import Backward, Context, Forward, Results, derive, output_like
from rowjit.torch._routes import autocasts_to_f32, choose, why_not_weights, widened

_kernel = bind("rms_norm", "x weight axis eps weight_offset round_before_weight y rstd")
_backward_kernel = bind("rms_norm_backward", "dy x rstd weight axis weight_offset dx dweight")
_F32_EPS, _F64_EPS = torch.finfo(torch.float32).eps, torch.finfo(torch.float64).eps
# Only in recent versions of PyTorch.
_HAS_AUTOCAST = torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA")


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As torch.nn.functional.rms_norm."""
    route = choose("rms_norm", input, weight)
    if route and (axis := _norms.first_axis(input, normalized_shape)):
        if eps is None:
            eps = _F64_EPS if input.dtype == torch.float64 else _F32_EPS
        dtype = None
        if _HAS_AUTOCAST and autocasts_to_f32(input):
            dtype, weight = torch.float32, widened(weight)
        y = FORWARD.run(route, input, weight, axis, eps, 0.0, False, dtype)
        if y is not None:
            return _norms.contiguous_or_channels_last(y)
    return F.rms_norm(input, normalized_shape, weight, eps)


def _infer(
    x: Tensor,
    weight: Tensor | None,
    axis: int,
    eps: float,
    offset: float,
    rounds: bool,
    dtype: torch.dtype | None,
) -> Tensor:
    y: Tensor = _kernel(x, weight, axis, eps, offset, rounds, output_like(x, dtype), False)[0]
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
    results: Results = _kernel(x, weight, axis, eps, offset, rounds, output_like(x, dtype), True)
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


def _backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, rstd = ctx.saved_tensors
    dweight = ctx.needs_input_grad[1]
    found = _BACKWARD.run(dy, x, rstd, weight, ctx.axis, ctx.offset, dweight)
    if found is not None:
        return (found[0], found[1] if dweight else None, None, None, None, None, None)

    def formula(x: Tensor, weight: Tensor | None) -> Tensor:
        scale = None if weight is None else weight + ctx.offset
        return F.rms_norm(x, x.shape[ctx.axis :], scale, ctx.eps)

    return (*derive(formula, ctx, dy, x, weight), None, None, None, None, None)


def _gradients(
    dy: Tensor,
    x: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    axis: int,
    offset: float,
    dweight: bool,
) -> Results:
    return _norms.present(_backward_kernel(dy, x, rstd, weight, axis, offset, True, dweight))


def _fake_gradients(
    dy: Tensor,
    x: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    axis: int,
    offset: float,
    dweight: bool,
) -> Results:
    return _norms.fake_gradients(x, x.shape[axis:], dweight)


FORWARD = Forward(
    "rms_norm",
    "Tensor x, Tensor? weight, int axis, float eps, float weight_offset, "
    "bool round_before_weight, ScalarType? dtype",
    infer=_infer,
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
    fake=_fake_gradients,
)
