"""group_norm and its backward."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rowjit import Error
from rowjit.torch._affine_norm import define_affine_norm
from rowjit.torch._layout import as_group_norm, as_group_norm_gradient
from rowjit.torch._routes import (
    INTEGERS,
    NUMBERS,
    autocasts_to_f32,
    choose,
    differ,
    log_fallback,
    log_refusal,
    scripted_as,
    wide_dtype,
    widened,
)


@scripted_as(F.group_norm)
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
            out = dtype and torch.empty_like(input, dtype=dtype)
            try:
                result = _kernel(input, weight, bias, num_groups, eps, out, False, False)[0]
                return as_group_norm(input, result)
            except Error as error:
                log_refusal("group_norm", error)
        elif (y := GROUP_NORM.run(route, input, weight, bias, num_groups, eps, dtype)) is not None:
            return as_group_norm(input, y)
    elif route:
        log_fallback("group_norm", "a num_groups or eps of this type")
    return F.group_norm(input, num_groups, weight, bias, eps)


def _why_not_groups(x: Tensor, groups: int) -> str | None:
    if x.dim() < 2 or groups < 1 or differ((x.shape[1] % groups,), (0,)):
        return "groups that do not divide the channels"
    return None


_kernel, GROUP_NORM = define_affine_norm(
    "group_norm",
    "SymInt groups",
    statistic=lambda x, groups: x.new_empty((x.shape[0], groups), dtype=wide_dtype(x)),
    weight_shape=lambda x, groups: (x.shape[1],),
    lay_out_dx=as_group_norm_gradient,
    formula=torch.group_norm,
    why_not_part=_why_not_groups,
)
