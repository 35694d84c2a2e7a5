"""layer_norm and its backward."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit import Error
from rowjit.torch import _norms
from rowjit.torch._affine_norm import define_affine_norm
from rowjit.torch._layout import empty_row_major, row_major
from rowjit.torch._routes import (
    NUMBERS,
    autocasts_to_f32,
    choose,
    log_fallback,
    log_refusal,
    scripted_as,
    widened,
)


@scripted_as(F.layer_norm)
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
            out = dtype and torch.empty_like(input, dtype=dtype)
            try:
                return row_major(_kernel(input, weight, bias, axis, eps, out, False, False)[0])
            except Error as error:
                log_refusal("layer_norm", error)
        elif (y := LAYER_NORM.run(route, input, weight, bias, axis, eps, dtype)) is not None:
            return row_major(y)
    elif route:
        log_fallback("layer_norm", "this normalized_shape or eps")
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


_kernel, LAYER_NORM = define_affine_norm(
    "layer_norm",
    "int axis",
    statistic=_norms.fake_statistic,
    weight_shape=lambda x, axis: x.shape[axis:],
    empty_dx=empty_row_major,
    formula=lambda x, axis, *others: F.layer_norm(x, x.shape[axis:], *others),
)
